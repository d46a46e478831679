//! Common mistakes in a recipe, explained better than serde can.

use std::iter;

use serde_json::Value;

use crate::error::{Error, Result, require};

/// Serde would take a list for any of these tables, by the order of our struct's fields.
const TABLES: [(&str, &str); 16] = [
    ("fields", "{ action = {}, state = {} }"),
    ("split", "{ validation = 0.1, part = \"train\" }"),
    ("anchors", "{ drop_last = 7 }"),
    ("filter", "{ min_length = 16 }"),
    ("clips", "{ length = 16 }"),
    ("block_shuffle", "{ size = 64, blocks = 256 }"),
    ("episode_weights", "{ 0 = 2.0, 7 = 0.5 }"),
    ("mask_tokens", "{ blocks = 5, token = 8196 }"),
    ("drop", "{ chance = 0.1 }"),
    ("noise", "{ snr = 40 }"),
    ("augment", "{ preset = \"lerobot\" }"),
    ("brighten", "{ below = 0.15, gain = 1.75 }"),
    ("tokenize", "{ file = \"tokenizer.json\" }"),
    ("embed", "{ empty = \"empty.pt\", length = 64 }"),
    ("crop", "{ mode = \"random\", size = [84, 84] }"),
    ("relative", "{ to = \"state\" }"),
];

/// The other keys of a field whose values may be tables.
const NESTING: [&str; 6] = ["offsets", "seconds", "stats", "choose", "dimensions", "at"];

pub(super) fn refuse_common_mistakes(recipe: &Value) -> Result<()> {
    require!(recipe.is_object(), "a recipe is a table of keys such as `fields`");
    require!(recipe["delta_timestamps"].is_null(), "delta_timestamps: give each field its times as `seconds`");
    require_tables("", recipe, &TABLES[..7])?;
    for (name, field) in recipe["fields"].as_object().into_iter().flatten() {
        let at = format!("fields.{name}");
        require!(!field.is_array(), "{at}: give a table such as {{ offsets = [-1, 0] }}");
        require_tables(&format!("{at}."), field, &TABLES[7..])?;
        for (key, poses) in [("poses", &field["poses"]), ("relative.poses", &field["relative"]["poses"])] {
            require!(
                poses.is_null() || poses.as_array().is_some_and(|poses| poses.iter().all(Value::is_object)),
                "{at}.{key}: give a list of tables, such as [{{ rotation = [3, 4, 5], stored = \"euler-xyz\" }}]"
            );
        }
        if let Some((key, value)) = part_of_name(field) {
            let parts = iter::successors(Some((key, value)), |(_, table)| part_of_name(table));
            let whole = parts.fold(name.clone(), |whole, (part, _)| format!("{whole}.{part}"));
            let remedy = format!("a name with a dot needs quotes, as in [fields.\"{whole}\"]");
            return Err(Error::Recipe(format!("{at}: unknown key {key:?}; {remedy}")));
        }
        let steps = field["augment"]["steps"].as_array().into_iter().flatten().enumerate();
        let steps = steps.map(|(position, step)| (format!("{at}.augment.steps[{position}]"), step));
        for (at, keys) in steps.chain([(at.clone(), field)]) {
            require!(!keys["flip"].is_boolean(), "{at}.flip: give \"horizontal\" or \"vertical\"");
        }
        let offsets = &field["offsets"];
        let resize = &field["resize"];
        require!(offsets["step"].is_null(), "{at}.offsets: a range has no `step`; list the offsets, as in [0, 2, 4]");
        require!(
            !offsets.as_array().is_some_and(|offsets| offsets.iter().any(Value::is_f64)),
            "{at}.offsets: each is a whole number of steps; give times as `seconds`"
        );
        require!(
            resize.is_null() || resize.as_array().is_some_and(|sides| sides.len() == 2),
            "{at}.resize: give [height, width]"
        );
    }
    Ok(())
}

/// A table within a field's that is under no key, as TOML makes of a name with dots and without quotes.
fn part_of_name(field: &Value) -> Option<(&String, &Value)> {
    let is_near_a_key = |key: &str| {
        let mut known = NESTING.iter().chain(TABLES[7..].iter().map(|(key, _)| key));
        // `state` is one letter from `stats`, and far likelier to be part of a name.
        key != "state" && known.any(|known| strsim::damerau_levenshtein(key, known) <= 1)
    };
    field.as_object()?.iter().find(|(key, value)| value.is_object() && !is_near_a_key(key))
}

fn require_tables(at: &str, parent: &Value, tables: &[(&str, &str)]) -> Result<()> {
    for (key, example) in tables {
        require!(parent[key].is_null() || parent[key].is_object(), "{at}{key}: give a table such as {example}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::recipe::Recipe;

    #[test]
    fn each_slip_gets_its_own_remedy() {
        for (recipe, remedy) in [
            (r#"{"fields": {"observation": {"state": {}}}}"#, r#"[fields."observation.state"]"#),
            (r#"{"fields": {"a": {"images": {"top": {"crop": {}}}}}}"#, r#"[fields."a.images.top"]"#),
            (r#"{"fields": {"a": {"ofsets": {"start": 0, "stop": 2}}}}"#, r#"did you mean "offsets""#),
            (r#"{"fields": {"a": {"offsets": {"start": 0, "stop": 8, "step": 2}}}}"#, "list the offsets"),
            (r#"{"fields": {"a": {"offsets": [-0.1, 0]}}}"#, "`seconds`"),
            (r#"{"fields": {"a": {"crop": [84, 84]}}}"#, "fields.a.crop: give a table"),
            (r#"{"fields": {"a": {"resize": 64}}}"#, "[height, width]"),
            (r#"{"fields": ["action"]}"#, "fields: give a table"),
            (r#"{"split": [0.1, "train"]}"#, "split: give a table"),
        ] {
            let message = Recipe::from_json(recipe).unwrap_err().to_string();
            assert!(message.contains(remedy), "{message}");
        }
    }
}
