//! The dotted paths that a report can have. They come from its schema, so a new field is a FIELD at once.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use serde_json::Value;

use crate::report::schema;

#[derive(Default)]
pub struct KnownPaths {
    paths: BTreeSet<String>,
    /// The paths of lists, after which an item's number may come.
    lists: BTreeSet<String>,
    /// The paths of tables whose keys are the user's, such as `variables`.
    tables: BTreeSet<String>,
}

impl KnownPaths {
    pub fn of_reports() -> &'static Self {
        static KNOWN: OnceLock<KnownPaths> = OnceLock::new();
        KNOWN.get_or_init(|| {
            let schema = schema();
            let mut known = Self::default();
            known.add_below("", &schema, &schema);
            known
        })
    }

    fn add_below(&mut self, path: &str, node: &Value, schema: &Value) {
        let reference = node["$ref"].as_str().and_then(|to| to.strip_prefix('#'));
        if let Some(target) = reference.and_then(|pointer| schema.pointer(pointer)) {
            self.add_below(path, target, schema);
        }
        for choice in node["anyOf"].as_array().into_iter().flatten() {
            self.add_below(path, choice, schema);
        }
        if let Some(item) = node.get("items") {
            self.lists.insert(path.into());
            self.add_below(path, item, schema);
        }
        if node["additionalProperties"].is_object() {
            self.tables.insert(path.into());
        }
        for (key, inner) in node["properties"].as_object().into_iter().flatten() {
            let inner_path = extended(path, key);
            self.add_below(&inner_path, inner, schema);
            self.paths.insert(inner_path);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        self.paths.iter().map(String::as_str)
    }

    /// The keys of a path such as `code.commit`, `gpus[0].name` or `variables.XLA_FLAGS`, if a
    /// report can have it.
    pub fn keys_of(&self, typed: &str) -> Option<Vec<String>> {
        let dotted = typed.replace("[]", "").replace('[', ".").replace(']', "");
        let mut words = dotted.split('.');
        let mut keys = Vec::new();
        let mut path = String::new();
        while let Some(word) = words.next() {
            if self.tables.contains(&path) && !word.is_empty() {
                // A user's key can have dots in it.
                let rest: Vec<&str> = [word].into_iter().chain(words).collect();
                keys.push(rest.join("."));
                break;
            }
            let key = word.to_ascii_lowercase();
            let is_item_number = self.lists.contains(&path) && key.parse::<usize>().is_ok();
            if !is_item_number {
                path = self.paths.get(&extended(&path, &key))?.clone();
            }
            keys.push(key);
        }
        Some(keys)
    }
}

/// `path`, which is empty at the top of a report, with one more key.
pub fn extended(path: &str, key: &str) -> String {
    if path.is_empty() {
        key.into()
    } else {
        format!("{path}.{key}")
    }
}
