//! The JSON Schema of a report.
//!
//! It is kept as a file, since the code that derives it from the types would take several times
//! its room in the binary. `UPDATE_SCHEMA=1 cargo test --lib schema` rewrites that file.

pub const SCHEMA: &str = include_str!("schema.json");

#[cfg(test)]
mod tests {
    use super::SCHEMA;
    use crate::report::{Report, six_fields};
    use crate::text::json;

    /// It requires only what the first release wrote and every later one will.
    fn derived() -> String {
        let mut schema = schemars::schema_for!(Report).to_value();
        let required = schema["required"].as_array_mut().unwrap();
        // The derive requires no `Option`, but every report has the six fields, if only as null.
        for field in six_fields::NAMES {
            if !required.contains(&field.into()) {
                required.push(field.into());
            }
        }
        json::pretty(&schema)
    }

    #[test]
    fn the_file_has_the_present_fields() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/report/schema.json");
        if std::env::var_os("UPDATE_SCHEMA").is_some() {
            std::fs::write(path, derived()).unwrap();
        } else {
            assert!(
                SCHEMA == derived(),
                "{path} is stale; run UPDATE_SCHEMA=1 cargo test --lib schema"
            );
        }
    }
}
