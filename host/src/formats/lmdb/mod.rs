//! LMDB databases of npz records, as VIMPAC keeps video tokens. Several databases are variants of the same episodes.

mod tree;

use std::ops::Range;
use std::sync::Arc;

use epifeed_core::{Catalog, Episode, Field, FieldKind};

use self::tree::{Database, Entry};
use crate::codecs::npz::{self, Member};
use crate::error::UnlessOutage;
use crate::runtime::Context;
use crate::source::{Deliver, Episodes, FieldLayout, Source};
use crate::storage::{Location, Slot, Tag};
use crate::{Error, ErrorKind, Result};

/// Records that one thread indexes at a time.
const RECORDS_A_JOB: usize = 256;

struct Lmdb {
    databases: Vec<Database>,
    catalog: Catalog,
    episodes: Episodes,
    /// Where each record lies. One that cannot be read has one step that fails, so that it is refused and not skipped.
    values: Vec<Result<Range<u64>>>,
    /// By field and then by record. Nothing where a record lacks the field.
    arrays: Vec<Vec<Option<Result<Member>>>>,
}

pub(super) fn recognises(location: &Location, context: &Context) -> Result<bool> {
    Ok(location.join("data.mdb").is_file(context)?
        || (location.has_extension(&["mdb", "lmdb"]) && location.is_file(context)?))
}

pub(super) fn open(location: &Location, context: &Context) -> Result<Arc<dyn Source>> {
    open_variants(std::slice::from_ref(location), None, context)
}

pub(crate) fn keys(location: &Location, context: &Context) -> Result<Vec<String>> {
    let database = Database::open(location, context)?;
    database.entries(context)?.into_iter().map(|(key, _)| text(&database, key)).collect()
}

fn text(database: &Database, key: Vec<u8>) -> Result<String> {
    String::from_utf8(key)
        .map_err(|error| Error::damaged(database.location(), format!("the key {:?} is not UTF-8", error.as_bytes())))
}

/// Without `keys`, the episodes are the first database's.
pub(crate) fn open_variants(
    locations: &[Location],
    keys: Option<Vec<String>>,
    context: &Context,
) -> Result<Arc<dyn Source>> {
    let databases = locations.iter().map(|location| Database::open(location, context)).collect::<Result<Vec<_>>>()?;
    let entries: Vec<Vec<Entry>> = context.map("", &databases, |database, context| database.entries(context))?;
    let own_keys = || entries[0].iter().map(|(key, _)| text(&databases[0], key.clone())).collect();
    let keys: Vec<String> = keys.map_or_else(own_keys, Ok)?;

    let index = |key: &String, database: &Database, entries: &[Entry], context: &Context| {
        let Ok(found) = entries.binary_search_by(|(known, _)| known[..].cmp(key.as_bytes())) else {
            let missing = Error::new(ErrorKind::MissingKey, format!("there is no record {key:?}"));
            return Err(missing.in_file(database.location()).with_remedy("restore it, or leave it out"));
        };
        let value = entries[found].1.clone();
        let damaged =
            |cause| Error::damaged(database.location(), format!("the record {key:?} cannot be read: {cause}"));
        database
            .file
            .open()?
            .parse(context, |reader| npz::members(reader.part(value.clone())).map_err(damaged))
            .map(|members| (value, members))
    };
    let mut catalog = Catalog::default();
    let mut values = Vec::new();
    let mut columns: Vec<Vec<_>> = Vec::new();
    let jobs: Vec<&[String]> = keys.chunks(RECORDS_A_JOB).collect();
    let of_job = |keys: &&[String], context: &Context| {
        let variants = keys.iter().flat_map(|key| databases.iter().zip(&entries).map(move |variant| (key, variant)));
        variants
            .map(|(key, (database, entries))| index(key, database, entries, context).unless_outage())
            .collect::<Result<Vec<_>>>()
    };
    context.stream("Indexing records", &jobs, of_job, |found| {
        for found in found {
            let number = values.len() / databases.len();
            let database = &databases[values.len() % databases.len()];
            let (steps, value, arrays) = match found {
                Ok((value, members)) => {
                    let (steps, arrays) = fit(members, &keys[number], database, &mut catalog);
                    (steps, Ok(value), arrays)
                }
                Err(error) => (1, Err(error), Vec::new()),
            };
            catalog.episodes.push(Episode { number: number as i64, steps });
            catalog.names.push(keys[number].clone());
            columns.resize_with(catalog.fields.len(), || vec![None; values.len()]);
            let mut arrays = arrays.into_iter();
            columns.iter_mut().for_each(|column| column.push(arrays.next()));
            values.push(value);
        }
        Ok(())
    })?;
    if let Some(Err(error)) = values.first().filter(|_| values.iter().all(Result::is_err)) {
        return Err(error.clone());
    }
    Ok(Arc::new(Lmdb { episodes: Episodes::new(&catalog.episodes), databases, catalog, values, arrays: columns }))
}

/// A record's steps, and its array for each field. Arrays that are new to the catalog become fields.
///
/// The steps are the rows of `tokens`, or else of the longest array. An array of anything but numbers, such as pickled
/// objects, is left out.
fn fit(members: Vec<npz::Named>, key: &str, database: &Database, catalog: &mut Catalog) -> (u64, Vec<Result<Member>>) {
    let rows = |(name, member): &npz::Named| Some((name == "tokens", *member.as_ref().ok()?.shape.first()?));
    let steps = members.iter().filter_map(rows).max().map_or(1, |(_, steps)| steps);
    let refusal = |name: &str, cause: &str| {
        Error::data(
            database.location(),
            format!("{name:?} of the record {key:?} {cause}"),
            "leave it or the record out",
        )
    };
    let mut arrays: Vec<Option<Result<Member>>> = vec![None; catalog.fields.len()];
    for (name, member) in members {
        let member =
            member.map_err(|cause| refusal(&name, &format!("cannot be read: {cause}"))).and_then(|member| match member
                .shape
                .first()
            {
                Some(&rows) if rows != steps => Err(refusal(&name, &format!("has {rows} rows for {steps} steps"))),
                _ => Ok(member),
            });
        let own = member.as_ref().map(|member| Field {
            per_episode: member.shape.is_empty(),
            ..Field::stored_array(&name, member.dtype, member.shape.get(1..).unwrap_or_default())
        });
        match (catalog.fields.iter().position(|field| field.name == name), own) {
            (Some(position), Ok(own)) => {
                let field = &mut catalog.fields[position];
                let agrees = own.shape == field.shape && (field.kind != FieldKind::Picture || own.dtype == field.dtype);
                field.dtype = if agrees { field.dtype.promote(own.dtype) } else { field.dtype };
                let misfit =
                    || refusal(&name, &format!("has steps of {:?}, where others have {:?}", own.shape, field.shape));
                arrays[position] = Some(if agrees { member } else { Err(misfit()) });
            }
            (Some(position), Err(_)) => arrays[position] = Some(member),
            (None, Ok(own)) => {
                catalog.unavailable.remove(&name);
                catalog.fields.push(own);
                arrays.push(Some(member));
            }
            (None, Err(error)) => drop(catalog.unavailable.entry(name).or_insert_with(|| error.to_string())),
        }
    }
    let arrays = arrays.into_iter().zip(&catalog.fields);
    (steps, arrays.map(|(array, field)| array.unwrap_or_else(|| Err(refusal(&field.name, "is missing")))).collect())
}

impl Lmdb {
    fn array(&self, field: usize, episode: usize) -> Result<(&Database, &Range<u64>, &Member)> {
        let database = &self.databases[episode % self.databases.len()];
        let value = self.values[episode].as_ref().map_err(Error::clone)?;
        let member = self.arrays[field][episode]
            .as_ref()
            .ok_or_else(|| self.damaged(field, episode, "it is missing or unreadable"))?;
        Ok((database, value, member.as_ref().map_err(Error::clone)?))
    }

    fn damaged(&self, field: usize, episode: usize, cause: &str) -> Error {
        let name = &self.catalog.fields[field].name;
        let key = &self.catalog.names[episode];
        Error::damaged(
            self.databases[episode % self.databases.len()].location(),
            format!("{name:?} of the record {key:?} cannot be read: {cause}"),
        )
    }

    fn read(&self, field: usize, episode: usize, steps: Range<u64>, context: &Context) -> Result<Vec<u8>> {
        let (database, value, member) = self.array(field, episode)?;
        let (rows, copies) = if member.shape.is_empty() { (0..1, steps.end - steps.start) } else { (steps, 1) };
        let damaged = |cause: &str| self.damaged(field, episode, cause);
        let part = member.stored_range(&rows);
        let end = value.start.checked_add(part.end).filter(|&end| end <= value.end);
        let end = end.ok_or_else(|| damaged("it reaches past the record's end"))?;
        let stored = database.bytes(value.start + part.start..end, context).unless_outage()?;
        let bytes =
            member.decode(rows, stored.map_err(|error| damaged(error.cause()))?).map_err(|cause| damaged(&cause))?;
        let dtype = self.catalog.fields[field].dtype;
        let inexact = || damaged(&format!("it holds a value that is no {dtype}, the type that other records call for"));
        let bytes = member.dtype.try_cast(bytes, dtype).ok_or_else(inexact)?;
        Ok(if copies == 1 { bytes } else { bytes.repeat(copies as usize) })
    }
}

impl Source for Lmdb {
    fn format(&self) -> &'static str {
        "lmdb"
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn episodes(&self) -> &Episodes {
        &self.episodes
    }

    fn location(&self, field: usize, episode: usize) -> Result<Location> {
        self.array(field, episode).map(|(database, ..)| database.location().clone())
    }

    fn block(&self, _: usize, row: u64, _: &Context) -> Result<Range<u64>> {
        Ok(self.episodes.rows(self.episodes.of_row(row)))
    }

    fn read_rows(&self, field: usize, rows: Range<u64>, context: &Context) -> Result<Vec<u8>> {
        let mut parts = self
            .episodes
            .split(rows)
            .map(|(episode, steps)| self.read(field, episode, steps, context).map_err(self.episodes.blame(episode)));
        let first = parts.next().unwrap_or(Ok(Vec::new()))?;
        parts.try_fold(first, |whole, part| Ok([whole, part?].concat()))
    }

    fn read_items(&self, field: usize, rows: &[u64], deliver: &mut Deliver, context: &Context) -> Result<()> {
        crate::source::deliver_stored(self, field, rows, deliver, context)
    }

    fn provenance(&self, field: usize, rows: &[u64], _: &Context) -> Result<Vec<Slot>> {
        let episode = self.episodes.of_row(rows[0]);
        let Ok((database, value, _)) = self.array(field, episode) else { return Ok(Vec::new()) };
        let tag = Tag::of([&database.file.handle], &value.start.to_string());
        Ok(tag.map(|tag| tag.slots(rows, self.episodes.rows(episode).start)).unwrap_or_default())
    }

    /// A database is often far larger than memory, and its records are seldom compressed.
    fn layout(&self, field: usize) -> FieldLayout {
        let first = self.arrays[field].iter().flatten().flatten().next();
        FieldLayout { is_direct: first.is_some_and(Member::is_plain), ..FieldLayout::default() }
    }
}
