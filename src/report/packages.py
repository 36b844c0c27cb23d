# Prints each package's folder name and metadata as one line of JSON, in the order of import.
import sys

# A file in the working folder, such as random.py, must not be run in place of Python's own.
has_own_folder = sys.path[:1] == [""]
if has_own_folder:
    del sys.path[0]

import json
import os
from importlib.metadata import distributions

folders = sys.argv[1:] * has_own_folder + sys.path
found = []
for package in distributions(path=folders):
    try:
        place = str(getattr(package, "_path", ""))
        text = package.read_text("METADATA") or package.read_text("PKG-INFO") or package.read_text("")
        written = os.path.getmtime(place) if os.path.exists(place) else 0
    except (OSError, ValueError):
        continue
    found.append((os.path.dirname(place), written, os.path.basename(place), text))

# An upgrade can leave the old version's metadata beside the new one's.
order = list(dict.fromkeys(entry[0] for entry in found))
found.sort(key=lambda entry: (order.index(entry[0]), -entry[1]))
print("\n" + json.dumps([(name, text and text.partition("\n\n")[0]) for _, _, name, text in found]))
