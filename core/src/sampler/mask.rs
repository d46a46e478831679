//! Token masking, for training a model to fill tokens in.

use crate::draw::Draws;
use crate::error::{Result, require};
use crate::recipe::MaskTokens;

/// The label of a token that was not chosen, which PyTorch's losses ignore.
pub(crate) const IGNORED_LABEL: i64 = -100;
const MAX_BLOCKS: u32 = 1 << 10;

type Token = [u8; 8];

#[derive(Debug)]
pub(super) struct TokenMasking {
    rule: MaskTokens,
    /// Steps, rows and columns.
    grid: [usize; 3],
    /// Tokens of this value are never chosen.
    padding: Option<Token>,
}

impl TokenMasking {
    pub fn new(rule: &MaskTokens, steps: usize, step_shape: &[u64], padding: Option<i64>) -> Result<Self> {
        require!(rule.blocks.is_some() != rule.rate.is_some(), "give either `blocks` or `rate`");
        require!(rule.rate.is_none_or(|rate| (0.0..=1.0).contains(&rate)), "rate: give a chance from 0 to 1");
        require!(rule.blocks <= Some(MAX_BLOCKS), "blocks: give at most {MAX_BLOCKS}");
        require!(rule.vocabulary != Some(0), "vocabulary: give the number of different tokens");
        require!(step_shape.len() <= 2 && !step_shape.contains(&0), "a step must be a token, a row or a grid of them");
        let side = |from_end: usize| step_shape.iter().rev().nth(from_end).map_or(1, |&side| side as usize);
        Ok(Self { rule: rule.clone(), grid: [steps, side(1), side(0)], padding: padding.map(i64::to_le_bytes) })
    }

    /// Masks one clip in place. `padded` has a flag for each of its steps.
    pub fn apply(&self, tokens: &mut [Token], labels: &mut [Token], padded: &[u8], mut draws: Draws) {
        let [steps, rows, columns] = self.grid;
        let truth = tokens.to_vec();
        labels.fill(IGNORED_LABEL.to_le_bytes());
        let mut choose = |cell: usize, fate: u64, draws: &mut Draws| {
            if padded[cell / (rows * columns)] == 0 && Some(truth[cell]) != self.padding {
                labels[cell] = truth[cell];
                match (fate, self.rule.vocabulary) {
                    (8, Some(vocabulary)) => tokens[cell] = draws.below(vocabulary.into()).to_le_bytes(),
                    (9, Some(_)) => {}
                    _ => tokens[cell] = self.rule.token.to_le_bytes(),
                }
            }
        };
        // A stream apart, so that `vocabulary` moves no choice.
        let mut fates = Draws::new("fate", &[draws.word()]);
        if let Some(rate) = self.rule.rate {
            for cell in (0..truth.len()).filter(|_| draws.chance(rate)) {
                choose(cell, fates.below(10), &mut fates);
            }
        }
        for _ in 0..self.rule.blocks.unwrap_or(0) {
            let [of_steps, of_rows, of_columns] = [(steps, 2 * steps / 3), (rows, rows / 2), (columns, columns / 2)]
                .map(|(size, longest)| {
                    let side = 1 + draws.below(longest.max(1) as u64) as usize;
                    let start = draws.below((size - side + 1) as u64) as usize;
                    start..start + side
                });
            let fate = fates.below(10);
            for line in of_steps.flat_map(|step| of_rows.clone().map(move |row| step * rows + row)) {
                of_columns.clone().for_each(|column| choose(line * columns + column, fate, &mut fates));
            }
        }
    }
}
