//! Makes the JSON Schema that the Python package ships, from the recipe's types and their doc comments.
//!
//! Only tests compile this, so the core itself carries no schema. `pixi run schema` writes the file.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use super::steps::Preset;
use super::{CropMode, Dimension, Dimensions, FieldRecipe, Member, Names, Numbers, Pad, Recipe, Sequence, StatsSource};
use crate::rotation::RotationForm;
use crate::stats::Stats;

const PACKAGED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../host/python/epifeed/recipe.schema.json");

/// For a type that is parsed by hand.
macro_rules! schema {
    ($type:ident, $make:expr) => {
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                let make: fn(&mut SchemaGenerator) -> Schema = $make;
                make(generator)
            }
        }
    };
}

type Offsets = Sequence<i64>;
type Seconds = Sequence<f64>;

/// A list of `item`, or a range whose ends are of the type `end`.
fn sequence(item: Value, end: &str, rate: Option<Value>) -> Schema {
    let mut keys = json!({
        "start": {"type": end, "description": "The first value of the range."},
        "stop": {"type": end, "description": "The end of the range, which is excluded."},
    });
    if let Some(rate) = rate {
        keys["rate"] = rate;
    }
    json_schema!({"anyOf": [
        {"type": "array", "items": item},
        {"type": "object", "properties": keys, "required": ["start", "stop"], "additionalProperties": false},
    ]})
}

schema!(Offsets, |_| sequence(json!({"type": "integer"}), "integer", None));
schema!(Dimensions, |generator| sequence(generator.subschema_for::<Dimension>().to_value(), "integer", None));
schema!(Seconds, |_| {
    let meaning = "How many times a second the range has. The default is the dataset's rate.";
    sequence(json!({"type": "number"}), "number", Some(json!({"type": "number", "description": meaning})))
});
schema!(Names, |_| json_schema!({"type": ["string", "array"], "items": {"type": "string"}}));
schema!(Numbers, |generator| json_schema!({
    "type": ["number", "boolean", "null", "array"],
    "items": generator.subschema_for::<Numbers>(),
}));
schema!(Pad, |_| json_schema!({"anyOf": [{"enum": ["edge", "zero", "background"]}, {"type": "number"}]}));
schema!(StatsSource, |generator| json_schema!({"anyOf": [
    {"enum": ["computed", "pooled", "stored"]},
    {"type": "string", "pattern": "[./]", "description": "The path of a JSON file."},
    generator.subschema_for::<Stats>(),
]}));
schema!(RotationForm, |_| json_schema!({"anyOf": [
    {"enum": ["rotvec", "quat-xyzw", "quat-wxyz", "rot6d-rows", "rot6d-columns", "matrix"]},
    {"type": "string", "pattern": "^euler-([xyz]{3}|[XYZ]{3})$"},
]}));
// `add_shared_keys` gives it the rest.
schema!(Member, |generator| json_schema!({
    "type": "object",
    "properties": {
        "path": {"type": "string", "description": "A URL, or a path that starts from the loader's path."},
        "weight": {
            "type": ["number", "null"],
            "exclusiveMinimum": 0,
            "description": "Its relative share of the samples. Give every dataset one, or none.",
        },
        "absent": {
            "allOf": [generator.subschema_for::<Option<Names>>()],
            "description": "The shared fields that this dataset lacks.",
        },
    },
    "required": ["path"],
    "additionalProperties": false,
}));

/// Adds another spelling to an enum's schema, since schemars does not read serde's `alias`.
fn add_alias<Enum: JsonSchema>(schema: &mut Value, spelling: &str) {
    let definition = &mut schema["definitions"][&*Enum::schema_name()];
    *definition = json!({"anyOf": [definition, {"const": spelling}]});
}

/// The keys of the table at `pointer`, each of which may also be `false`.
fn switchable_keys(schema: &Value, pointer: &str) -> Map<String, Value> {
    let keys = schema.pointer(&format!("{pointer}/properties")).and_then(Value::as_object).unwrap().keys();
    let switchable = |key| json!({"anyOf": [{"$ref": format!("#{pointer}/properties/{key}")}, {"const": false}]});
    keys.map(|key| (key.clone(), switchable(key))).collect()
}

/// A dataset of a mixture may override a shared key, or switch it off.
fn add_shared_keys(schema: &mut Value) {
    let field_keys = switchable_keys(schema, &format!("/definitions/{}", FieldRecipe::schema_name()));
    let field = json!({"type": "object", "properties": field_keys, "additionalProperties": false});
    let mut keys = switchable_keys(schema, "");
    keys.retain(|key, _| key != "datasets" && key != "epoch_samples");
    keys["fields"] = json!({"anyOf": [{"type": ["object", "null"], "additionalProperties": field}, {"const": false}]});
    schema["definitions"]["Member"]["properties"].as_object_mut().unwrap().extend(keys);
}

fn recipe_schema() -> String {
    // Editors would offer these defaults as completions, and TOML has no null. Nor do they know Rust's number formats.
    let tidy = |schema: &mut Schema| {
        if schema.get("default").is_some_and(|default| default.is_null() || default.is_object()) {
            schema.remove("default");
        }
        schema.remove("format");
    };
    // The latest draft that Taplo reads in full.
    let generator = SchemaSettings::draft07().with_transform(RecursiveTransform(tidy)).into_generator();
    let mut schema = generator.into_root_schema_for::<Recipe>().to_value();
    add_alias::<CropMode>(&mut schema, "centre");
    add_alias::<Preset>(&mut schema, "gr00t");
    add_shared_keys(&mut schema);
    format!("{schema:#}\n")
}

#[test]
fn the_packaged_schema_is_current() {
    if std::env::var_os("EPIFEED_WRITE_SCHEMA").is_some() {
        std::fs::write(PACKAGED, recipe_schema()).unwrap();
    }
    assert!(std::fs::read_to_string(PACKAGED).unwrap() == recipe_schema(), "run `pixi run schema`");
}
