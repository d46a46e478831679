//! The steps of a text field: choosing a wording, and turning it into token ids.

use std::collections::{BTreeMap, BTreeSet};

use crate::catalog::{Field, FieldKind};
use crate::draw::Draws;
use crate::error::{Error, Result, require, suggest};
use crate::lists::Names;
use crate::recipe::{Choose, FieldRecipe};
use crate::tensor::pad_ragged;

const MAX_TOKENS: u32 = 1 << 16;

#[derive(Debug)]
pub(super) struct Text {
    /// Absent for free text.
    labels: Option<Vec<String>>,
    /// For each label, its groups of wordings. Empty without `choose`.
    wordings: Vec<Vec<Names>>,
    pub tokens: Option<Tokens>,
}

#[derive(Debug)]
pub(super) struct Tokens {
    ids: BTreeMap<String, Vec<u32>>,
    pub length: usize,
    pad: i64,
}

impl FieldRecipe {
    fn wordings(&self, field: &Field, labels: &[String]) -> Result<Vec<Vec<Names>>> {
        Ok(match &self.choose {
            None | Some(Choose::Stored(false)) => Vec::new(),
            Some(Choose::Stored(true)) => {
                let stored = field.wordings.len() == labels.len();
                require!(stored, "choose: the dataset stores no other wordings; give a table of them");
                field.wordings.clone()
            }
            Some(Choose::Given(table)) => {
                for (text, groups) in table {
                    let known = labels.iter().map(String::as_str);
                    require!(labels.contains(text), "choose: there is no text {text:?}; {}", suggest(text, known));
                    require!(
                        !groups.is_empty() && groups.iter().all(|group| !group.0.is_empty()),
                        "choose: {text:?} has an empty list"
                    );
                }
                let of_label =
                    |label: &String| table.get(label).cloned().unwrap_or_else(|| vec![Names(vec![label.clone()])]);
                labels.iter().map(of_label).collect()
            }
        })
    }

    /// Every text that this field can hold, for a host to tokenise.
    pub fn possible_texts(&self, field: &Field) -> Result<BTreeSet<String>> {
        let FieldKind::Labels(labels) = &field.kind else { return Ok(BTreeSet::new()) };
        let wordings = self.wordings(field, labels)?;
        let own = labels.iter().filter(|_| wordings.is_empty()).cloned();
        Ok(own.chain(wordings.iter().flatten().flat_map(|group| group.0.clone())).chain([String::new()]).collect())
    }
}

impl Text {
    pub fn new(recipe: &FieldRecipe, field: &Field) -> Result<Self> {
        let FieldKind::Labels(labels) = &field.kind else {
            return Ok(Self { labels: None, wordings: Vec::new(), tokens: None });
        };
        let tokens = recipe.tokenize.as_ref().map(|rule| {
            let ids = rule.ids.clone().ok_or_else(|| {
                Error::Recipe("tokenize: give a tokenizer.json as `file`, or each text's `ids`".into())
            })?;
            require!(
                (1..=MAX_TOKENS).contains(&rule.length.unwrap_or(1)),
                "tokenize.length: give from 1 to {MAX_TOKENS}"
            );
            let most = rule.length.unwrap_or(MAX_TOKENS) as usize;
            for text in recipe.possible_texts(field)? {
                let count =
                    ids.get(&text).ok_or_else(|| Error::Recipe(format!("tokenize.ids: {text:?} has none")))?.len();
                require!(
                    count <= most,
                    "tokenize: {text:?} takes {count} tokens, and `length` allows {most}; raise it"
                );
            }
            let longest = ids.values().map(Vec::len).max().unwrap_or(0).min(most);
            Ok(Tokens { length: rule.length.map_or(longest, |_| most).max(1), ids, pad: rule.pad })
        });
        Ok(Self {
            wordings: recipe.wordings(field, labels)?,
            labels: Some(labels.clone()),
            tokens: tokens.transpose()?,
        })
    }

    /// Keeps each text's first wording. The stored text may be one that training never saw, or has no ids for.
    pub fn for_evaluation(mut self) -> Self {
        for groups in &mut self.wordings {
            groups.truncate(1);
            groups.iter_mut().for_each(|group| group.0.truncate(1));
        }
        self
    }

    /// Nothing, if the row is no text, or has no wording to choose.
    pub fn of_row<'a>(&'a self, row: &'a [u8], draws: impl FnOnce() -> Draws) -> Option<&'a str> {
        let Some(labels) = &self.labels else { return str::from_utf8(row).ok() };
        let label = u32::from_le(bytemuck::pod_read_unaligned(row)) as usize;
        if self.wordings.is_empty() {
            return labels.get(label).map(String::as_str);
        }
        let mut draws = draws();
        let mut pick = |count: usize| (count > 0).then(|| draws.below(count as u64) as usize);
        let groups = self.wordings.get(label)?;
        let group = &groups[pick(groups.len())?].0;
        Some(&group[pick(group.len())?])
    }
}

impl Tokens {
    /// Writes each text's ids with padding after them, and the attention mask.
    pub fn write(&self, texts: &[&str], ids: &mut [u8], mask: &mut [u8]) {
        let parts = texts
            .iter()
            .map(|text| self.ids[*text].iter().flat_map(|&id| i64::from(id).to_le_bytes()).collect::<Vec<u8>>());
        pad_ragged(parts, size_of::<i64>(), &self.pad.to_le_bytes(), self.length, ids, mask);
    }
}
