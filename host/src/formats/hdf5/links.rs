//! A group's links. The library's own listing leaves out those that it cannot follow, and an episode may be one.

use hdf5_reader::btree_v1::collect_btree_v1_leaves_storage;
use hdf5_reader::btree_v2::{BTreeV2Header, BTreeV2Record, collect_btree_v2_records_storage};
use hdf5_reader::fractal_heap::{FractalHeap, FractalHeapDirectBlockCache};
use hdf5_reader::io::Cursor;
use hdf5_reader::local_heap::LocalHeap;
use hdf5_reader::messages::link::{self, LinkMessage, LinkTarget};
use hdf5_reader::messages::link_info::LinkInfoMessage;
use hdf5_reader::messages::symbol_table_msg::SymbolTableMessage;
use hdf5_reader::messages::{HdfMessage, MSG_LINK};
use hdf5_reader::superblock::Superblock;
use hdf5_reader::symbol_table::SymbolTableNode;

use super::file::{Parsed, Structure, invalid};
use super::header::{Header, message};

/// The kind of a symbol table's entry whose scratch pad says where a soft link's path is.
const SOFT_LINK: u32 = 2;

pub(super) fn links(structure: &Structure, group: &Header) -> Parsed<Vec<LinkMessage>> {
    if let Some(table) = message!(group, MSG_SYMBOL_TABLE, SymbolTable)? {
        return in_symbol_table(structure, &table);
    }
    let offset_size = structure.superblock().offset_size;
    match message!(group, MSG_LINK_INFO, LinkInfo)? {
        Some(info) if !Cursor::is_undefined_offset(info.fractal_heap_address, offset_size) => in_heap(structure, &info),
        _ => group.all(MSG_LINK, |message| if let HdfMessage::Link(link) = message { Some(link) } else { None }),
    }
}

/// As h5py stores them by default.
fn in_symbol_table(structure: &Structure, table: &SymbolTableMessage) -> Parsed<Vec<LinkMessage>> {
    const NODE_PREFIX: usize = 8;
    let storage = structure.storage();
    let &Superblock { offset_size, length_size, .. } = structure.superblock();
    let heap = LocalHeap::parse_at_storage(storage, table.heap_address, offset_size, length_size)?;
    let texts = storage.read_range(heap.data_segment_address, heap.data_segment_size as usize)?;
    let text_at = |start: u64| {
        let text = texts.get(start as usize..).and_then(|rest| std::ffi::CStr::from_bytes_until_nul(rest).ok());
        text.map(|text| text.to_string_lossy().into_owned()).ok_or_else(|| invalid("a name is missing from its heap"))
    };
    let entry_bytes = 2 * usize::from(offset_size) + 24;
    let nodes =
        collect_btree_v1_leaves_storage(storage, table.btree_address, offset_size, length_size, None, &[], None)?;
    let mut links = Vec::new();
    for (_, address) in nodes {
        let prefix = storage.read_range(address, NODE_PREFIX)?;
        let count = usize::from(u16::from_le_bytes([prefix[6], prefix[7]]));
        let node = storage.read_range(address, NODE_PREFIX + count * entry_bytes)?;
        for entry in SymbolTableNode::parse(&mut Cursor::new(&node), offset_size, length_size)?.entries {
            let target = match entry.cache_type {
                SOFT_LINK => LinkTarget::Soft { path: text_at(Cursor::new(&entry.scratch).read_u32_le()?.into())? },
                _ => LinkTarget::Hard { address: entry.object_header_address },
            };
            links.push(LinkMessage { name: text_at(entry.link_name_offset)?, target, creation_order: None });
        }
        if links.len() > texts.len() {
            return Err(invalid("it lists more links than it has names"));
        }
    }
    Ok(links)
}

/// As newer files store more than a few.
fn in_heap(structure: &Structure, info: &LinkInfoMessage) -> Parsed<Vec<LinkMessage>> {
    let storage = structure.storage();
    let &Superblock { offset_size, length_size, .. } = structure.superblock();
    let heap = FractalHeap::parse_at_storage(storage, info.fractal_heap_address, offset_size, length_size)?;
    let index = BTreeV2Header::parse_at_storage(storage, info.btree_name_index_address, offset_size, length_size)?;
    let records = collect_btree_v2_records_storage(storage, &index, offset_size, length_size, None, &[], None)?;
    let mut blocks = FractalHeapDirectBlockCache::default();
    let read = |record: BTreeV2Record| {
        let BTreeV2Record::LinkNameHash { heap_id, .. } = record else {
            return Err(invalid("the index of its links is damaged"));
        };
        let stored = heap.get_object_storage_cached(&heap_id, storage, offset_size, length_size, &mut blocks)?;
        link::parse(&mut Cursor::new(&stored), offset_size, length_size, stored.len())
    };
    records.into_iter().map(read).collect()
}
