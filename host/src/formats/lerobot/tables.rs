//! Which rows of which Parquet file each episode has.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use epifeed_core::{Dtype, Field, FieldKind};

use super::content::Content;
use super::episodes::Declared;
use super::info::{Info, Slot, Version};
use super::parquet::{Cells, Table};
use crate::error::UnlessOutage;
use crate::runtime::{Context, Recent, Severity};
use crate::storage::{Extent, Location};
use crate::{Error, Result};

/// Consecutive rows of a file.
#[derive(Clone, Debug)]
struct Run {
    file: usize,
    rows: Range<u64>,
}

/// Consecutive rows of the dataset that lie in one row group, or that cannot be read.
struct Piece {
    rows: Range<u64>,
    /// The file, the group, and the first row within the group.
    place: Result<(usize, usize, u64)>,
}

/// What opening learns of a file.
struct Survey {
    /// The rows of each row group.
    groups: Vec<Range<u64>>,
    /// Each stretch of one `episode_index`, if that was asked for and the file has the column.
    runs: Option<Vec<(i64, Range<u64>)>>,
}

impl Survey {
    fn rows(&self) -> u64 {
        self.groups.last().map_or(0, |group| group.end)
    }
}

pub(super) struct Tables {
    files: Vec<Location>,
    footers: Recent<usize, Table>,
    /// For each episode, its length and its file.
    episodes: Vec<(u64, Result<usize>)>,
    pieces: Vec<Piece>,
    /// For each column, what it holds in all files together, and the first file that has it.
    columns: BTreeMap<String, (Content, usize)>,
}

impl Tables {
    /// Reads every table's footer, and in v3 its `episode_index`. A file that cannot be read matters
    /// only to the episodes that need it.
    pub fn survey(info: &Info, declared: &[Declared], context: &Context) -> Result<Self> {
        let named = declared
            .iter()
            .map(|episode| episode.table.map(|slot| info.table_path(slot)).transpose())
            .collect::<Result<Vec<_>>>()?;
        let shared = info.version == Version::V30;
        let mut files: Vec<Location> = named.iter().flatten().cloned().collect();
        // Published v3 datasets have stale file numbers, which LeRobot itself never looks at.
        if let Some(folder) = info.table_folder()?.filter(|_| shared)
            && folder.is_folder(context)?
        {
            files.extend(folder.find(&["parquet"], context)?);
        }
        let names_none = named.iter().all(Option::is_none);
        // Where no folder can be listed, the first table is the only one that can be found.
        if let Some(episode) = declared.first().filter(|_| files.is_empty()) {
            files.push(info.table_path(Slot::first(episode.number))?);
        }
        files.sort_unstable();
        files.dedup();
        let only_file = (names_none && files.len() == 1).then_some(0);
        let file_of = |table: &Location| files.binary_search(table).ok();
        let named: Vec<Option<usize>> = named.iter().map(|table| table.as_ref().map_or(only_file, file_of)).collect();

        let footers = Recent::of_bytes(64);
        let mut tables = Self { files, footers, episodes: Vec::new(), pieces: Vec::new(), columns: BTreeMap::new() };
        let mut surveys = Vec::new();
        let mut columns = BTreeMap::new();
        let look = |&file: &usize, context: &Context| {
            tables.footer(file, context).and_then(|table| Ok((survey(&table, shared, context)?, table))).unless_outage()
        };
        context.stream("Reading tables", &Vec::from_iter(0..tables.files.len()), look, |found| {
            for (name, content) in found.iter().flat_map(|(_, table)| table.columns()) {
                let (known, _) = columns.entry(name.to_owned()).or_insert((content, surveys.len()));
                *known = Content::merged(*known, content);
            }
            surveys.push(found.map(|(survey, _)| survey));
            Ok(())
        })?;
        if let Some(Err(error)) = surveys.first().filter(|_| surveys.iter().all(Result::is_err)) {
            return Err(error.clone());
        }
        tables.columns = columns;

        let runs =
            if shared { tables.find_runs(declared, &named, &surveys, context) } else { whole_files(&named, &surveys) };
        for (episode, run) in declared.iter().zip(runs) {
            tables.add(episode, run.map_err(|error| error.in_episode(episode.number)), &surveys, context);
        }
        Ok(tables)
    }

    /// Finds each v3 episode by the `episode_index` column.
    fn find_runs(
        &self,
        declared: &[Declared],
        named: &[Option<usize>],
        surveys: &[Result<Survey>],
        context: &Context,
    ) -> Vec<Result<Run>> {
        let mut found: HashMap<i64, Vec<Run>> = HashMap::new();
        for (file, survey) in surveys.iter().enumerate() {
            match survey {
                Ok(Survey { runs: Some(runs), .. }) => runs
                    .iter()
                    .cloned()
                    .for_each(|(number, rows)| found.entry(number).or_default().push(Run { file, rows })),
                // Without the column, a file must hold just the episodes that name it, in order.
                Ok(survey) => {
                    let own = || {
                        declared
                            .iter()
                            .zip(named)
                            .filter(|(_, named)| **named == Some(file))
                            .map(|(episode, _)| episode)
                    };
                    let fits =
                        own().try_fold(0u64, |sum, episode| sum.checked_add(episode.length?)) == Some(survey.rows());
                    own().filter(|_| fits).fold(0, |start, episode| {
                        let rows = start..start + episode.length.unwrap_or(0);
                        found.entry(episode.number).or_default().push(Run { file, rows: rows.clone() });
                        rows.end
                    });
                }
                Err(_) => {}
            }
        }
        let names_none = named.iter().all(Option::is_none);
        let runs = declared.iter().zip(named).map(|(episode, &named)| {
            let mut runs = found.remove(&episode.number).unwrap_or_default();
            // A whole copy elsewhere is a leftover. Anything else leaves the episode in doubt.
            let whole = |run: &Run| Some(run.rows.end - run.rows.start) == episode.length;
            if runs.iter().all(whole) && runs.iter().any(|run| Some(run.file) == named) {
                runs.retain(|run| Some(run.file) == named);
            }
            match &runs[..] {
                [run] if Some(run.file) == named || names_none => Ok(run.clone()),
                [run] => {
                    let cause =
                        format!("its rows are in {}, not in the file that is listed for it", self.files[run.file]);
                    let oddity = Error::data(
                        &*episode.listing,
                        cause,
                        "epifeed reads them where they are; mend data/file_index",
                    );
                    context.warn(Severity::Fault, "table number", oddity.in_episode(episode.number));
                    Ok(run.clone())
                }
                [] if episode.length == Some(0) => Ok(Run { file: 0, rows: 0..0 }),
                [] => {
                    let mut suspects = named.map(|file| &surveys[file]).into_iter().chain(surveys);
                    let broken = suspects.find_map(|survey| survey.as_ref().err().cloned());
                    Err(broken.unwrap_or_else(|| {
                        Error::data(&*episode.listing, "no table has its rows", "restore its table, or leave it out")
                    }))
                }
                [_, second, ..] => Err(Error::data(
                    &self.files[second.file],
                    "its rows lie in several places",
                    "sort the tables by `index`, and remove stale ones",
                )),
            }
        });
        let runs = runs.collect();
        if let Some((number, runs)) = found.iter().min_by_key(|(number, _)| **number) {
            let cause = format!(
                "the tables hold {} episodes that the metadata does not list, the first being {number}",
                found.len()
            );
            context.warn(
                Severity::Fault,
                "unlisted",
                Error::data(
                    &self.files[runs[0].file],
                    cause,
                    "they are left out; list them in meta/episodes to use them",
                ),
            );
        }
        runs
    }

    /// Appends the next episode.
    fn add(&mut self, episode: &Declared, run: Result<Run>, surveys: &[Result<Survey>], context: &Context) {
        let mut start = self.pieces.last().map_or(0, |piece| piece.rows.end);
        let Run { file, rows } = match run {
            Ok(run) => run,
            Err(error) => {
                // It keeps a place among the samples, so that it is refused and not skipped.
                let length = episode.length.unwrap_or(1).clamp(1, 1 << 32);
                self.pieces.push(Piece { rows: start..start + length, place: Err(error.clone()) });
                return self.episodes.push((length, Err(error)));
            }
        };
        let length = rows.end - rows.start;
        if let Some(stated) = episode.length.filter(|stated| *stated != length) {
            let oddity = Error::data(
                &self.files[file],
                format!("the table has {length} of its rows, but its length is given as {stated}"),
                "epifeed goes by the table; mend the length",
            );
            context.warn(Severity::Fault, "length", oddity.in_episode(episode.number));
        }
        self.episodes.push((length, Ok(file)));

        let groups = surveys[file].as_ref().map_or(&[][..], |survey| &survey.groups);
        let first = groups.partition_point(|group| group.end <= rows.start);
        for (group, own) in (first..).zip(&groups[first..]).take_while(|(_, own)| own.start < rows.end) {
            let overlap = rows.start.max(own.start)..rows.end.min(own.end);
            if !overlap.is_empty() {
                let offset = overlap.start - own.start;
                let end = start + overlap.end - overlap.start;
                let goes_on = |last: &&mut Piece| {
                    last.place.as_ref().is_ok_and(|&(f, g, first)| {
                        (f, g, first + last.rows.end - last.rows.start) == (file, group, offset)
                    })
                };
                match self.pieces.last_mut().filter(goes_on) {
                    Some(last) => last.rows.end = end,
                    None => self.pieces.push(Piece { rows: start..end, place: Ok((file, group, offset)) }),
                }
                start = end;
            }
        }
    }

    fn footer(&self, file: usize, context: &Context) -> Result<Arc<Table>> {
        self.footers.get(&file, context, || Table::open(&self.files[file], context), Table::memory)
    }

    pub fn lengths(&self) -> impl Iterator<Item = u64> {
        self.episodes.iter().map(|(length, _)| *length)
    }

    pub fn location(&self, episode: usize) -> Result<&Location> {
        self.episodes[episode].1.clone().map(|file| &self.files[file])
    }

    pub fn column_names(&self) -> impl Iterator<Item = &str> {
        self.columns.keys().map(String::as_str)
    }

    pub fn content(&self, column: &str) -> Option<Content> {
        self.columns.get(column).map(|(content, _)| *content)
    }

    /// Nothing, unless the tables have the column and it holds numbers.
    pub fn dtype(&self, column: &str) -> Option<Dtype> {
        let Content::Numbers(dtype) = self.content(column)? else { return None };
        Some(dtype)
    }

    /// Asks the first table that has a column about it. If that cannot be read, it is reported when someone reads it.
    pub fn probe<T>(
        &self,
        column: &str,
        context: &Context,
        ask: impl FnOnce(&Table, usize, &Context) -> Result<T>,
    ) -> Result<Option<T>> {
        let table = self.footer(self.columns[column].1, context);
        let answer =
            table.and_then(|table| table.find(column, None).map(|position| ask(&table, position, context)).transpose());
        Ok(answer.unless_outage()?.unwrap_or(None))
    }

    /// The rows around `row` that share its row group.
    pub fn group(&self, row: u64) -> Range<u64> {
        self.pieces[self.pieces.partition_point(|piece| piece.rows.end <= row)].rows.clone()
    }

    fn visit(
        &self,
        column: &str,
        member: Option<&str>,
        rows: Range<u64>,
        context: &Context,
        mut visit: impl FnMut(&Table, &Cells) -> Result<()>,
    ) -> Result<()> {
        let pieces = &self.pieces[self.pieces.partition_point(|piece| piece.rows.end <= rows.start)..];
        for piece in pieces.iter().take_while(|piece| piece.rows.start < rows.end) {
            let (file, group, first) = piece.place.clone()?;
            let table = self.footer(file, context)?;
            let column = table
                .find(column, member)
                .ok_or_else(|| Error::damaged(table.location(), format!("the table lacks the column {column:?}")))?;
            let [start, end] = [rows.start.max(piece.rows.start), rows.end.min(piece.rows.end)]
                .map(|row| row - piece.rows.start + first);
            visit(&table, &Cells { column, group, rows: start..end })?;
        }
        Ok(())
    }

    /// Nothing for a column that the tables lack, such as the task's text.
    pub fn extents(&self, column: &str, rows: Range<u64>, context: &Context) -> Result<Vec<Extent>> {
        let mut extents = Vec::new();
        if self.columns.contains_key(column) {
            self.visit(column, None, rows, context, |table, cells| {
                extents.extend(table.extent(cells));
                Ok(())
            })?;
        }
        Ok(extents)
    }

    /// Asks about one cell of a column. Nothing, if the tables lack it there.
    pub fn ask_cell<T>(
        &self,
        column: &str,
        member: Option<&str>,
        row: u64,
        context: &Context,
        ask: impl Fn(&Table, &Cells) -> T,
    ) -> Result<Option<T>> {
        let mut answer = None;
        let visited = self.visit(column, member, row..row + 1, context, |table, cells| {
            answer = Some(ask(table, cells));
            Ok(())
        });
        Ok(visited.unless_outage()?.ok().and(answer))
    }

    /// Rows of the column named as `field`, in the field's type.
    pub fn read_numbers(&self, field: &Field, rows: Range<u64>, context: &Context) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        self.visit(&field.name, None, rows, context, |table, cells| {
            let start = out.len();
            let stored = if table.is_untyped(cells.column) { field.dtype } else { table.dtype(cells.column)? };
            table.numbers(cells, stored, &field.shape, &mut out, context)?;
            if stored != field.dtype {
                let cast = stored.try_cast(out.split_off(start), field.dtype).ok_or_else(|| {
                    let cause = format!(
                        "{:?} is stored as {stored} here, with a value that does not fit {}",
                        field.name, field.dtype
                    );
                    Error::data(table.location(), cause, "store the column alike in every table")
                })?;
                out.extend(cast);
            }
            Ok(())
        })?;
        Ok(out)
    }

    /// Rows of a column of single whole numbers, if the tables have it.
    pub fn read_whole_numbers(&self, column: &str, rows: Range<u64>, context: &Context) -> Result<Option<Vec<i64>>> {
        if self.dtype(column).is_none() {
            return Ok(None);
        }
        let bytes = self.read_numbers(&Field::new(column, Dtype::Int64, &[], FieldKind::Array), rows, context)?;
        Ok(Some(bytes.as_chunks().0.iter().map(|&number| i64::from_le_bytes(number)).collect()))
    }

    pub fn read_binary(
        &self,
        column: &str,
        member: Option<&str>,
        rows: Range<u64>,
        context: &Context,
    ) -> Result<Vec<Option<Bytes>>> {
        let mut out = Vec::new();
        self.visit(column, member, rows, context, |table, cells| {
            table.binary(cells, context).map(|cells| out.extend(cells))
        })?;
        Ok(out)
    }

    pub fn read_records(&self, column: &str, rows: Range<u64>, context: &Context) -> Result<Vec<Option<Bytes>>> {
        let mut out = Vec::new();
        self.visit(column, None, rows, context, |table, cells| {
            table.records(cells, context).map(|cells| out.extend(cells))
        })?;
        Ok(out)
    }
}

fn survey(table: &Table, with_runs: bool, context: &Context) -> Result<Survey> {
    let mut runs = None;
    let groups: Vec<_> =
        table.group_rows().scan(0, |end, rows| Some(std::mem::replace(end, *end + rows)..*end)).collect();
    if let Some(numbers) = table.episode_of_each_group().filter(|_| with_runs) {
        let runs = runs.insert(Vec::<(i64, Range<u64>)>::new());
        for (number, rows) in numbers.into_iter().zip(&groups).filter(|(_, rows)| !rows.is_empty()) {
            match runs.last_mut().filter(|(last, _)| *last == number) {
                Some((_, run)) => run.end = rows.end,
                None => runs.push((number, rows.clone())),
            }
        }
    } else if with_runs && table.find(Field::EPISODE_INDEX, None).is_some() {
        let numbers = table.optional_whole_numbers(Field::EPISODE_INDEX, context)?;
        let runs = runs.insert(Vec::<(i64, Range<u64>)>::new());
        for run in numbers.chunk_by(|a, b| a == b) {
            let start = runs.last().map_or(0, |(_, rows)| rows.end);
            let number =
                run[0].ok_or_else(|| Error::damaged(table.location(), format!("row {start} has no episode_index")))?;
            runs.push((number, start..start + run.len() as u64));
        }
    }
    Ok(Survey { groups, runs })
}

/// In v2 an episode is its file.
fn whole_files(named: &[Option<usize>], surveys: &[Result<Survey>]) -> Vec<Result<Run>> {
    let whole =
        |&file: &usize| surveys[file].as_ref().map(|survey| Run { file, rows: 0..survey.rows() }).map_err(Error::clone);
    named.iter().flatten().map(whole).collect()
}
