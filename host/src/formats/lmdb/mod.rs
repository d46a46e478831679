//! LMDB databases of npz records, as VIMPAC keeps video tokens. Several databases are variants of the same episodes.

mod tree;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use epifeed_core::{Catalog, Episode, Field, FieldKind};

use self::tree::{Database, Entry};
use crate::npz::{self, Member};
use crate::panics::decoding;
use crate::parallel::Crew;
use crate::source::{Deliver, Episodes, Source, cast, wider};
use crate::watch::Watch;
use crate::{Error, ErrorKind, Result, files, storage};

/// Records that one thread indexes at a time.
const RECORDS_A_JOB: usize = 256;

/// Where a record's value begins, and its array for each field that it has.
struct Record {
    value: Range<u64>,
    arrays: Vec<Result<Member>>,
}

struct Lmdb {
    databases: Vec<Database>,
    catalog: Catalog,
    episodes: Episodes,
    /// One that cannot be read has one step that fails, so that it is refused and not skipped.
    records: Vec<Result<Record>>,
}

pub(super) fn recognises(path: &Path) -> bool {
    storage::is_file(&path.join("data.mdb")) || (files::has_extension(path, &["mdb", "lmdb"]) && storage::is_file(path))
}

pub(super) fn open(path: &Path, crew: &Crew) -> Result<Arc<dyn Source>> {
    open_variants(&[path.into()], None, crew)
}

pub(crate) fn keys(path: &Path, watch: &Watch) -> Result<Vec<String>> {
    let database = Database::open(path)?;
    database.entries(watch)?.into_iter().map(|(key, _)| text(&database, key)).collect()
}

fn text(database: &Database, key: Vec<u8>) -> Result<String> {
    String::from_utf8(key)
        .map_err(|error| Error::damaged(&database.path, format!("the key {:?} is not UTF-8", error.as_bytes())))
}

/// Without `keys`, the episodes are the first database's.
pub(crate) fn open_variants(paths: &[PathBuf], keys: Option<Vec<String>>, crew: &Crew) -> Result<Arc<dyn Source>> {
    let databases = paths.iter().map(|path| Database::open(path)).collect::<Result<Vec<_>>>()?;
    let entries: Vec<Vec<Entry>> = crew.map("", &databases, |database, watch| database.entries(watch))?;
    let own_keys = || entries[0].iter().map(|(key, _)| text(&databases[0], key.clone())).collect();
    let keys: Vec<String> = keys.map_or_else(own_keys, Ok)?;

    let index = |key: &String, database: &Database, entries: &[Entry]| {
        let Ok(found) = entries.binary_search_by(|(known, _)| known[..].cmp(key.as_bytes())) else {
            let missing = Error::new(ErrorKind::MissingKey, format!("there is no record {key:?}"));
            return Err(missing.in_file(&database.path).with_remedy("restore it, or leave it out"));
        };
        let value = entries[found].1.clone();
        let damaged = |cause| Error::damaged(&database.path, format!("the record {key:?} cannot be read: {cause}"));
        decoding(&database.path, || npz::members(database.value(value.clone())).map_err(damaged))
            .map(|members| (value, members))
    };
    let (mut catalog, mut records) = (Catalog::default(), Vec::new());
    let jobs: Vec<&[String]> = keys.chunks(RECORDS_A_JOB).collect();
    let of_job = |keys: &&[String], _: &Watch| {
        let of_key = |key| databases.iter().zip(&entries).map(move |(database, entries)| index(key, database, entries));
        Ok(keys.iter().flat_map(of_key).collect::<Vec<_>>())
    };
    crew.ordered("Indexing records", &jobs, of_job, |found| {
        for found in found {
            let (number, database) = (records.len() / databases.len(), &databases[records.len() % databases.len()]);
            let (steps, record) = match found {
                Ok((value, members)) => {
                    let (steps, arrays) = fit(members, &keys[number], database, &mut catalog);
                    (steps, Ok(Record { value, arrays }))
                }
                Err(error) => (1, Err(error)),
            };
            catalog.episodes.push(Episode { number: number as i64, steps });
            catalog.names.push(keys[number].clone());
            records.push(record);
        }
        Ok(())
    })?;
    if let Some(Err(error)) = records.first().filter(|_| records.iter().all(Result::is_err)) {
        return Err(error.clone());
    }
    Ok(Arc::new(Lmdb { episodes: Episodes::new(&catalog.episodes), databases, catalog, records }))
}

/// A record's steps, and its array for each field. Arrays that are new to the catalog become fields.
fn fit(members: Vec<npz::Named>, key: &str, database: &Database, catalog: &mut Catalog) -> (u64, Vec<Result<Member>>) {
    let rows = |(name, member): &npz::Named| Some((name == "tokens", *member.as_ref().ok()?.shape.first()?));
    let steps = members.iter().filter_map(rows).max().map_or(1, |(_, steps)| steps);
    let refusal = |name: &str, cause: &str| {
        Error::data(&database.path, format!("{name:?} of the record {key:?} {cause}"), "leave it or the record out")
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
                field.dtype = if agrees { wider(field.dtype, own.dtype) } else { field.dtype };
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
    fn array(&self, field: usize, episode: usize) -> Result<(&Database, &Record, &Member)> {
        let (database, record) =
            (&self.databases[episode % self.databases.len()], self.records[episode].as_ref().map_err(Error::clone)?);
        let member =
            record.arrays.get(field).ok_or_else(|| self.damaged(field, episode, "it is missing or unreadable"))?;
        Ok((database, record, member.as_ref().map_err(Error::clone)?))
    }

    fn damaged(&self, field: usize, episode: usize, cause: &str) -> Error {
        let (name, key) = (&self.catalog.fields[field].name, &self.catalog.names[episode]);
        Error::damaged(
            &self.databases[episode % self.databases.len()].path,
            format!("{name:?} of the record {key:?} cannot be read: {cause}"),
        )
    }

    fn read(&self, field: usize, episode: usize, steps: Range<u64>) -> Result<Vec<u8>> {
        let (database, Record { value, .. }, member) = self.array(field, episode)?;
        let fetch = |part: Range<u64>| match value.start.checked_add(part.end).filter(|&end| end <= value.end) {
            Some(end) => database.bytes(value.start + part.start..end).map_err(|error| error.cause().to_owned()),
            None => Err("it reaches past the record's end".into()),
        };
        let (rows, copies) = if member.shape.is_empty() { (0..1, steps.end - steps.start) } else { (steps, 1) };
        let bytes = member.read(rows, fetch).map_err(|cause| self.damaged(field, episode, &cause))?;
        let bytes = cast(bytes, member.dtype, self.catalog.fields[field].dtype);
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

    fn location(&self, field: usize, episode: usize) -> Result<PathBuf> {
        self.array(field, episode).map(|(database, ..)| database.path.clone())
    }

    fn block(&self, _: usize, row: u64, _: &Watch) -> Result<Range<u64>> {
        Ok(self.episodes.rows(self.episodes.of_row(row)))
    }

    fn read_rows(&self, field: usize, rows: Range<u64>, _: &Watch) -> Result<Vec<u8>> {
        let mut parts = self
            .episodes
            .split(rows)
            .map(|(episode, steps)| self.read(field, episode, steps).map_err(self.episodes.blame(episode)));
        let first = parts.next().unwrap_or(Ok(Vec::new()))?;
        parts.try_fold(first, |whole, part| Ok([whole, part?].concat()))
    }

    fn read_items(&self, field: usize, rows: &[u64], deliver: &mut Deliver, watch: &Watch) -> Result<()> {
        crate::source::deliver_stored(self, field, rows, deliver, watch)
    }

    fn is_encoded(&self, _: usize) -> bool {
        false
    }

    /// A database is often far larger than memory, and its records are seldom compressed.
    fn is_direct(&self, field: usize) -> bool {
        let first = self.records.iter().flatten().find_map(|record| record.arrays.get(field)?.as_ref().ok());
        first.is_some_and(Member::is_plain)
    }
}
