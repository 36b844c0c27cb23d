//! What `--provenance` adds to a report: the code and the software that the command started with.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Text;

/// The state of the git repository around the working folder. Only tracked files count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Code {
    pub commit: Option<String>,
    /// Whether any tracked file differs from the commit.
    pub dirty: Option<bool>,
    /// Of the patch from the commit to the files. Two dirty runs with one value had the same edits.
    pub diff_sha256: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Software {
    /// The file that the command's first word names.
    pub executable: Option<Text>,
    /// Each package's version, by name. Null unless the command is Python or a script of its.
    pub python_packages: Option<BTreeMap<String, String>>,
}
