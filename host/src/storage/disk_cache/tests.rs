use std::fs;
use std::ops::Range;

use super::*;

const ENTRY_BYTES: usize = 1000;
/// Of the first part.
const TABLE_BYTES: u64 = 1025 * 32;

fn open(folder: &Path, budget: u64) -> Arc<DiskCache> {
    let options = Options { disk_cache: Some(folder.into()), disk_cache_bytes: Some(budget), ..Options::default() };
    DiskCache::open(&options, &Context::for_test(1)).unwrap().unwrap()
}

fn shelf(cache: &Arc<DiskCache>, dataset: &str) -> Shelf {
    cache.dataset(&Location::local(dataset), String::new()).shelf("camera", "")
}

fn slots(rows: Range<u64>, version: u128) -> Vec<Slot> {
    Tag(version << 64).slots(&Vec::from_iter(rows), 0)
}

fn entry(slot: Slot) -> Vec<u8> {
    slot.tag.0.to_le_bytes().into_iter().cycle().take(ENTRY_BYTES).collect()
}

fn write(shelf: &Shelf, slots: &[Slot]) {
    let context = Context::for_test(1);
    let mut writer = shelf.writer(slots, &context);
    slots.iter().for_each(|&slot| writer.add(slot.row, || entry(slot)));
}

/// The rows that are there, once each has been found to be its slot's.
fn read(shelf: &Shelf, slots: &[Slot]) -> Vec<u64> {
    let mut rows = Vec::new();
    let check = |row, bytes| {
        assert_eq!(bytes, entry(slots[(row - slots[0].row) as usize]));
        rows.push(row);
    };
    shelf.read(slots, check, &Context::for_test(1));
    rows
}

fn only_part(shelf_root: &Path) -> PathBuf {
    let files = walkdir::WalkDir::new(shelf_root).into_iter().map(|entry| entry.unwrap().into_path());
    let [part] = &Vec::from_iter(files.filter(|file| file.ends_with("0.rows")))[..] else { panic!("not one part") };
    part.clone()
}

#[test]
fn the_parts_tile_the_rows() {
    let parts = std::iter::successors(Some(part::rows_around(0)), |part| Some(part::rows_around(part.end)));
    assert_eq!(Vec::from_iter(parts.take(4)), [0..1024, 1024..4096, 4096..16_384, 16_384..32_768]);
    assert_eq!(part::rows_around(16_383), 4096..16_384);
}

#[test]
fn the_format_is_that_of_version_1() {
    let folder = tempfile::tempdir().unwrap();
    write(&shelf(&open(folder.path(), 1 << 20), "/a"), &slots(2..3, 7));
    let bytes = fs::read(only_part(&folder.path().join("epifeed-1"))).unwrap();
    let [slot] = slots(2..3, 7)[..] else { unreachable!() };
    let tag = slot.tag.0.to_le_bytes();
    let checksum = crc32c::crc32c(&[&tag[..], &entry(slot)].concat());
    let record = [&tag[..], &TABLE_BYTES.to_le_bytes(), &1000_u32.to_le_bytes(), &checksum.to_le_bytes()].concat();
    assert_eq!(bytes[8..16], (TABLE_BYTES + 1000).to_le_bytes());
    assert_eq!(bytes[3 * 32..4 * 32], record);
    assert_eq!(bytes[TABLE_BYTES as usize..], entry(slot));
}

#[test]
fn entries_are_found_across_parts_and_only_under_their_tags() {
    let folder = tempfile::tempdir().unwrap();
    let shelf = shelf(&open(folder.path(), 1 << 30), "/a");
    write(&shelf, &slots(1000..1100, 1));
    assert_eq!(read(&shelf, &slots(900..1200, 1)), Vec::from_iter(1000..1100));
    assert_eq!(read(&shelf, &slots(1000..1050, 2)), [0; 0]);
    write(&shelf, &slots(1000..1050, 2));
    assert_eq!(read(&shelf, &slots(1000..1050, 2)).len(), 50);
}

#[test]
fn threads_that_write_the_same_rows_keep_the_budget_and_write_none_twice() {
    let folder = tempfile::tempdir().unwrap();
    let budget = TABLE_BYTES + 300 * ENTRY_BYTES as u64;
    std::thread::scope(|scope| {
        for _ in 0..8 {
            let shelf = shelf(&open(folder.path(), budget), "/a");
            scope.spawn(move || slots(0..1000, 1).chunks(7).for_each(|slots| write(&shelf, slots)));
        }
    });
    assert_eq!(only_part(folder.path()).metadata().unwrap().len(), budget);
    assert_eq!(read(&shelf(&open(folder.path(), budget), "/a"), &slots(0..1000, 1)).len(), 300);
}

#[test]
fn only_shelves_that_nobody_uses_are_evicted() {
    let folder = tempfile::tempdir().unwrap();
    let budget = TABLE_BYTES + 100 * ENTRY_BYTES as u64;
    let rows = slots(0..100, 1);
    let first = shelf(&open(folder.path(), budget), "/a");
    write(&first, &rows);
    let filled = |dataset| {
        let shelf = shelf(&open(folder.path(), budget), dataset);
        write(&shelf, &rows);
        read(&shelf, &rows).len()
    };
    assert_eq!([filled("/b"), read(&first, &rows).len()], [0, 100]);
    drop(first);
    assert_eq!(filled("/b"), 100);
}

#[test]
fn what_opening_makes_evicts_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let budget = TABLE_BYTES + 100 * ENTRY_BYTES as u64;
    write(&shelf(&open(folder.path(), budget), "/a"), &slots(0..100, 1));
    let cache = open(folder.path(), budget);
    let made = shelf(&cache, "/indexes").get_or_make(slots(0..1, 1)[0], || Ok(5), &Context::for_test(1));
    assert_eq!((made.unwrap(), read(&shelf(&cache, "/a"), &slots(0..100, 1)).len()), (5, 100));
}

#[test]
fn cancelled_work_does_not_wait_for_a_lock() {
    let folder = tempfile::tempdir().unwrap();
    let context = Context::for_test(1);
    let _held = Ledger::lock(folder.path(), &context).unwrap();
    context.cancel();
    assert_eq!(Ledger::lock(folder.path(), &context).err().map(|error| error.kind()), Some(io::ErrorKind::Interrupted));
}
