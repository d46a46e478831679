//! `features.json`: the columns of a record, and how each is stored.

use std::collections::BTreeMap;

use epifeed_core::{Dtype, Field, FieldKind};
use serde::Serialize;
use serde_json::Value;

use super::example::ListKind;
use super::info::integer;
use crate::codecs::grid::byte_count;
use crate::runtime::Context;
use crate::storage::Location;
use crate::{Error, Result};

const STEPS: &str = "steps";
/// The first of these that a dataset has is its `task`.
const INSTRUCTIONS: [&str; 2] = ["steps/language_instruction", "steps/observation/natural_language_instruction"];
const MAX_ROW_BYTES: u64 = 1 << 30;

/// How a row is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(super) enum Encoding {
    /// As float32, whatever the field's type. Only the encodings `bytes` and `zlib` keep all of a float64.
    Floats,
    Varints,
    /// One string with the array's bytes.
    Raw,
    Zlib,
    Text,
    /// One string with a picture file.
    Image,
}

#[derive(Serialize)]
pub(super) struct Column {
    /// Of its entry in a record.
    pub key: String,
    pub field: Field,
    pub encoding: Encoding,
}

pub(super) struct Schema {
    pub file: Location,
    /// By the names of their fields.
    pub columns: Vec<Column>,
    pub unavailable: BTreeMap<String, String>,
    /// The column of instructions.
    pub task: Option<usize>,
    /// The column whose rows are counted as an episode's steps.
    pub counter: usize,
    /// A second column that tells the number of steps. It has floats, which are counted without being read.
    pub witness: Option<usize>,
}

/// A row's type, shape and encoding, or why it cannot be read.
type Declared = std::result::Result<(Dtype, Vec<u64>, Encoding), String>;

struct Leaf {
    key: String,
    is_of_steps: bool,
    declared: Declared,
}

impl Column {
    pub fn list_kind(&self) -> ListKind {
        match self.encoding {
            Encoding::Floats => ListKind::Floats,
            Encoding::Varints => ListKind::Varints,
            _ => ListKind::Strings,
        }
    }

    /// Of its list.
    pub fn values_a_row(&self) -> u64 {
        if self.list_kind() == ListKind::Strings { 1 } else { self.field.elements() }
    }

    pub fn row_bytes(&self) -> u64 {
        byte_count(&self.field.shape, self.field.dtype)
    }

    /// In the record of an episode with that many steps.
    pub fn rows(&self, steps: u64) -> u64 {
        if self.field.per_episode { 1 } else { steps }
    }
}

impl Schema {
    pub fn read(file: Location, context: &Context) -> Result<Self> {
        let top: Value = file.read_json(context)?;
        if top.get("type").is_some() && top.get("content").is_some() {
            let cause = "it has the old form, with `type` and `content`, which is not read";
            let remedy = "load the dataset with a current tensorflow-datasets, and call `info.features.save_config`";
            return Err(Error::data(&file, cause, remedy));
        }
        let steps = &top["featuresDict"]["features"][STEPS]["sequence"]["feature"];
        if steps.get("featuresDict").is_none() {
            let cause = "it declares no sequence `steps` of features, so this is no dataset of episodes";
            return Err(Error::data(&file, cause, "give a dataset that was built as RLDS"));
        }
        let mut leaves = Vec::new();
        for (name, node) in children(&top).filter(|(name, _)| *name != STEPS) {
            collect_leaves(node, name, false, &mut leaves);
        }
        collect_leaves(steps, STEPS, true, &mut leaves);
        Self::of_leaves(file, leaves)
    }

    /// Of two leaves with one name, the later one wins. A feature of the steps thus hides one of the episode.
    fn of_leaves(file: Location, leaves: Vec<Leaf>) -> Result<Self> {
        let is_text = |key: &&str| {
            leaves.iter().any(|leaf| leaf.key == *key && matches!(leaf.declared, Ok((_, _, Encoding::Text))))
        };
        let instruction = INSTRUCTIONS.into_iter().find(is_text);
        let name = |leaf: &Leaf| match &leaf.key[if leaf.is_of_steps { STEPS.len() + 1 } else { 0 }..] {
            Field::TASK if instruction.is_some() => "stored_task".to_owned(),
            name => name.to_owned(),
        };
        let mut columns = Vec::new();
        let mut unavailable = BTreeMap::new();
        for (name, leaf) in BTreeMap::from_iter(leaves.into_iter().map(|leaf| (name(&leaf), leaf))) {
            match leaf.declared {
                Ok((dtype, shape, encoding)) => {
                    let field = match encoding {
                        Encoding::Image => Field::new(&name, dtype, &shape, FieldKind::Picture),
                        _ => Field::stored_array(&name, dtype, &shape),
                    };
                    let field = Field { per_episode: !leaf.is_of_steps, ..field };
                    columns.push(Column { key: leaf.key, field, encoding });
                }
                Err(reason) => drop(unavailable.insert(name, reason)),
            }
        }
        let task = columns.iter().position(|column| Some(&*column.key) == instruction);
        // Opening reads the instructions anyway.
        let counter = task.or_else(|| best_counter(&columns));
        let counter = counter.ok_or_else(|| {
            Error::data(&file, "it declares no feature of steps that can be read", "store steps with fixed shapes")
        })?;
        let is_witness = |column: &Column| !column.field.per_episode && column.list_kind() == ListKind::Floats;
        let witness = (0..columns.len()).find(|&position| position != counter && is_witness(&columns[position]));
        Ok(Self { file, columns, unavailable, task, counter, witness })
    }
}

/// With one value a row, a wrong shape in the metadata cannot change the count. Pictures take a read each.
fn best_counter(columns: &[Column]) -> Option<usize> {
    let candidates = columns.iter().enumerate().filter(|(_, it)| !it.field.per_episode && it.values_a_row() > 0);
    let cost = |it: &Column| (it.field.name != "is_first", it.values_a_row(), it.field.elements());
    candidates.min_by_key(|(_, column)| cost(column)).map(|(position, _)| position)
}

fn children(node: &Value) -> impl Iterator<Item = (&String, &Value)> {
    node["featuresDict"]["features"].as_object().into_iter().flatten()
}

fn collect_leaves(node: &Value, key: &str, is_of_steps: bool, leaves: &mut Vec<Leaf>) {
    if node.get("featuresDict").is_some() {
        children(node).for_each(|(name, child)| collect_leaves(child, &format!("{key}/{name}"), is_of_steps, leaves));
    } else if let Some(sequence) = node.get("sequence") {
        let first = leaves.len();
        collect_leaves(&sequence["feature"], key, is_of_steps, leaves);
        for leaf in &mut leaves[first..] {
            leaf.declared = Err("it is a sequence, whose length may vary".into());
        }
    } else {
        leaves.push(Leaf { key: key.into(), is_of_steps, declared: declared(node) });
    }
}

fn declared(node: &Value) -> Declared {
    let objects = || node.as_object().into_iter().flatten().filter(|(_, details)| details.is_object());
    let known = objects().find_map(|(kind, details)| match kind.as_str() {
        "tensor" => Some(tensor(details)),
        "image" => Some(image(details)),
        "text" => Some(Ok((Dtype::Text, Vec::new(), Encoding::Text))),
        "classLabel" => Some(Ok((Dtype::Int64, Vec::new(), Encoding::Varints))),
        _ => None,
    });
    known.unwrap_or_else(|| match objects().next() {
        Some((other, _)) => Err(format!("it is a feature of the kind {other:?}, which is not read")),
        None => Err("its kind of feature is not stated".into()),
    })
}

/// Nothing stands for one that is unknown.
fn sides(details: &Value) -> Vec<Option<u64>> {
    let listed = details["shape"]["dimensions"].as_array().into_iter().flatten();
    listed.map(|side| u64::try_from(integer(side)?).ok()).collect()
}

fn dtype(details: &Value) -> std::result::Result<Dtype, String> {
    match details["dtype"].as_str().unwrap_or_default() {
        "string" => Ok(Dtype::Text),
        name => Dtype::from_name(name).ok_or_else(|| format!("its type {name:?} is not read")),
    }
}

fn tensor(details: &Value) -> Declared {
    let dtype = dtype(details)?;
    let shape: Vec<u64> = sides(details).into_iter().collect::<Option<_>>().ok_or("its shape may vary")?;
    if byte_count(&shape, dtype) > MAX_ROW_BYTES {
        return Err(format!("a row of the shape {shape:?} would take over 1 GiB"));
    }
    let encoding = match details["encoding"].as_str().unwrap_or("none") {
        _ if dtype == Dtype::Text && !shape.is_empty() => return Err("it is an array of strings".into()),
        _ if dtype == Dtype::Text => Encoding::Text,
        "none" if dtype.is_float() => Encoding::Floats,
        "none" => Encoding::Varints,
        "bytes" => Encoding::Raw,
        "zlib" => Encoding::Zlib,
        other => return Err(format!("its encoding {other:?} is not read")),
    };
    Ok((dtype, shape, encoding))
}

fn image(details: &Value) -> Declared {
    let dtype = dtype(details)?;
    match (dtype, &sides(details)[..]) {
        (Dtype::Uint8 | Dtype::Uint16, &[height, width, Some(channels @ (1 | 3 | 4))])
        | (Dtype::Float32, &[height, width, Some(channels @ 1)]) => {
            let (height, width) = height.zip(width).unwrap_or_default();
            Ok((dtype, vec![height, width, channels], Encoding::Image))
        }
        _ => Err("a picture must be uint8 or uint16 with 1, 3 or 4 channels, or float32 with 1".into()),
    }
}
