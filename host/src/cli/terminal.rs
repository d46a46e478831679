//! Output, messages and the progress bar.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::Result;
use crate::error::AtPath;
use crate::runtime::Observer;
use crate::runtime::sync::lock;

/// Work that ends sooner gets no bar.
const PATIENCE: Duration = Duration::from_millis(400);

struct Task {
    name: String,
    started: Instant,
    /// indicatif draws it only if standard error is a terminal.
    bar: Option<ProgressBar>,
}

impl Drop for Task {
    fn drop(&mut self) {
        self.bar.take().inspect(ProgressBar::finish_and_clear);
    }
}

#[derive(Default)]
pub struct Terminal {
    task: Mutex<Option<Task>>,
}

impl Terminal {
    /// Writes a result to standard output.
    pub fn print(&self, text: &str) -> Result<()> {
        lock(&self.task).take();
        writeln!(io::stdout(), "{}", printable(text)).at(Path::new("standard output"))
    }

    pub fn message(&self, text: &str) {
        let write = || drop(writeln!(io::stderr(), "{}", printable(text)));
        match lock(&self.task).as_ref().and_then(|task| task.bar.as_ref()) {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    /// Prints rows with their columns aligned.
    pub fn table<const COLUMNS: usize>(&self, rows: &[[String; COLUMNS]]) -> Result<()> {
        let widths: [usize; COLUMNS] =
            std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
        rows.iter().try_for_each(|row| {
            let cells: Vec<String> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
            self.print(cells.join("  ").trim_end())
        })
    }
}

/// Names and task text come from the dataset, and must not steer the terminal.
fn printable(text: &str) -> String {
    text.chars()
        .map(
            |character| {
                if character.is_control() && character != '\n' { char::REPLACEMENT_CHARACTER } else { character }
            },
        )
        .collect()
}

impl Observer for Terminal {
    fn warning(&self, text: &str) {
        self.message(&format!("warning: {text}"));
    }

    fn progress(&self, name: &str, done: u64, total: u64) {
        let mut current = lock(&self.task);
        current.take_if(|task| task.name != name || done >= total);
        if done >= total {
            return;
        }
        let task = current.get_or_insert_with(|| Task { name: name.into(), started: Instant::now(), bar: None });
        if task.started.elapsed() >= PATIENCE {
            let style = || {
                ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}%, {eta} left")
                    .expect("the template is valid")
            };
            task.bar
                .get_or_insert_with(|| ProgressBar::new(total).with_style(style()).with_message(printable(name)))
                .set_position(done);
        }
    }
}
