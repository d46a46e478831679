//! Each episode's task: LIBERO's from its file, or RDT's instructions from a file beside it.

use std::collections::HashMap;

use epifeed_core::recipe::Names;
use epifeed_core::{Catalog, Dtype, Field, FieldKind};

use crate::error::UnlessOutage;
use crate::runtime::Context;
use crate::storage::Location;
use crate::{Error, Result};

const INSTRUCTIONS: &str = "expanded_instruction_gpt-4-turbo.json";

#[derive(serde::Deserialize)]
struct Instructions {
    instruction: Names,
    simplified_instruction: Option<Names>,
    expanded_instruction: Option<Names>,
}

/// The groups of wordings in a folder's file of instructions, if it has one.
fn instructions(folder: &Location, context: &Context) -> Result<Vec<Names>> {
    let file = folder.join(INSTRUCTIONS);
    if !file.is_file(context)? {
        return Ok(Vec::new());
    }
    let read: Instructions = file.read_json(context)?;
    let groups = [Some(read.instruction), read.simplified_instruction, read.expanded_instruction];
    Ok(groups.into_iter().flatten().filter(|group| !group.0.is_empty()).collect())
}

#[derive(Default)]
pub(super) struct Tasks {
    texts: Vec<String>,
    wordings: Vec<Vec<Names>>,
    /// By folder, and by the text in the episode's own file.
    labels: HashMap<(Location, Option<String>), u32>,
    failure: Option<Error>,
}

impl Tasks {
    pub fn label(&mut self, file: &Location, own: Option<String>, context: &Context) -> Result<u32> {
        let key = (file.parent(), own);
        if let Some(&label) = self.labels.get(&key) {
            return Ok(label);
        }
        let groups = match &key {
            (_, Some(text)) => vec![Names(vec![text.clone()])],
            (folder, None) => instructions(folder, context).unless_outage()?.unwrap_or_else(|error| {
                self.failure.get_or_insert(error);
                Vec::new()
            }),
        };
        let label = self.texts.len() as u32;
        self.texts.push(groups.first().map_or(String::new(), |group| group.0[0].clone()));
        self.wordings.push(groups);
        self.labels.insert(key, label);
        Ok(label)
    }

    pub fn has_texts(&self) -> bool {
        self.wordings.iter().any(|groups| !groups.is_empty())
    }

    /// Adds `task` as the last field, if some episode has one.
    pub fn describe(self, catalog: &mut Catalog) {
        if let Some(failure) = self.failure {
            catalog.unavailable.insert(Field::TASK.into(), failure.to_string());
        } else if self.has_texts() && catalog.find(Field::TASK).is_err() {
            let field = Field::new(Field::TASK, Dtype::Text, &[], FieldKind::Labels(self.texts));
            catalog.fields.push(Field { wordings: self.wordings, ..field });
        }
    }
}
