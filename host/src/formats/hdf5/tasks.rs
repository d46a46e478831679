//! Each episode's task: LIBERO's from its file, or RDT's instructions from a file beside it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use epifeed_core::recipe::Names;
use epifeed_core::{Catalog, Dtype, Field, FieldKind};

use crate::{Error, files};

const INSTRUCTIONS: &str = "expanded_instruction_gpt-4-turbo.json";

#[derive(serde::Deserialize)]
struct Instructions {
    instruction: Names,
    simplified_instruction: Option<Names>,
    expanded_instruction: Option<Names>,
}

#[derive(Default)]
pub(super) struct Tasks {
    texts: Vec<String>,
    wordings: Vec<Vec<Names>>,
    /// By folder, and by the text in the episode's own file.
    labels: HashMap<(PathBuf, Option<String>), u32>,
    failure: Option<Error>,
}

impl Tasks {
    pub fn label(&mut self, file: &Path, own: Option<String>) -> u32 {
        let path = file.with_file_name(INSTRUCTIONS);
        *self.labels.entry((path.clone(), own.clone())).or_insert_with(|| {
            let beside =
                (own.is_none() && path.symlink_metadata().is_ok()).then(|| files::read_json::<Instructions>(&path));
            let groups = match beside {
                Some(Ok(read)) => [Some(read.instruction), read.simplified_instruction, read.expanded_instruction]
                    .into_iter()
                    .flatten()
                    .collect(),
                Some(Err(error)) => {
                    self.failure.get_or_insert(error);
                    Vec::new()
                }
                None => Vec::from_iter(own.map(|text| Names(vec![text]))),
            };
            let groups: Vec<Names> = groups.into_iter().filter(|group| !group.0.is_empty()).collect();
            self.texts.push(groups.first().map_or(String::new(), |group| group.0[0].clone()));
            self.wordings.push(groups);
            self.texts.len() as u32 - 1
        })
    }

    /// Adds `task` as the last field, if some episode has one.
    pub fn describe(self, catalog: &mut Catalog) {
        if let Some(failure) = self.failure {
            catalog.unavailable.insert(Field::TASK.into(), failure.to_string());
        } else if self.wordings.iter().any(|groups| !groups.is_empty()) && catalog.find(Field::TASK).is_err() {
            let field = Field::new(Field::TASK, Dtype::Text, &[], FieldKind::Labels(self.texts));
            catalog.fields.push(Field { wordings: self.wordings, ..field });
        }
    }
}
