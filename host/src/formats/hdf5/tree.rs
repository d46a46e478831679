//! A file's groups and arrays by name, with soft links followed.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use hdf5_reader::messages::link::LinkTarget;
use hdf5_reader::messages::{MSG_DATA_LAYOUT, MSG_LINK_INFO, MSG_SYMBOL_TABLE};

use super::array::Array;
use super::file::{Parsed, Structure, invalid};
use super::header::Header;
use super::links::links;
use super::names::last_name;

/// Within an episode.
const MAX_DEPTH: usize = 8;
const MAX_ENTRIES: usize = 1 << 12;
/// On the way to one object, as in the HDF5 library.
const MAX_SOFT_LINKS: u32 = 16;

/// By their paths within a group.
pub(super) type Arrays = BTreeMap<String, Array>;

#[derive(Clone)]
pub(super) struct Member {
    /// From the top of the file, which itself has an empty path.
    pub path: String,
    pub object: Object,
}

#[derive(Clone)]
pub(super) enum Object {
    /// With the address of its header.
    Group(u64),
    Array(Array),
    /// A link that cannot be followed, and why.
    Unreachable(String),
    Damaged(String),
}

impl Member {
    pub fn name(&self) -> &str {
        last_name(&self.path)
    }

    pub fn address(&self) -> Option<u64> {
        if let Object::Group(address) = self.object { Some(address) } else { None }
    }

    pub fn array(&self) -> Option<&Array> {
        if let Object::Array(array) = &self.object { Some(array) } else { None }
    }
}

pub(super) struct Tree<'a> {
    structure: &'a Structure,
    root: u64,
    /// The links of the groups that soft links have led through.
    crossed: RefCell<HashMap<u64, Rc<HashMap<String, LinkTarget>>>>,
}

impl<'a> Tree<'a> {
    pub fn new(structure: &'a Structure) -> Parsed<Self> {
        Ok(Self { structure, root: structure.superblock().root_object_header_address()?, crossed: RefCell::default() })
    }

    pub fn root(&self) -> Member {
        Member { path: String::new(), object: Object::Group(self.root) }
    }

    pub fn address_of(&self, path: &str) -> Option<u64> {
        self.follow(self.root, &LinkTarget::Soft { path: path.into() }, &mut { MAX_SOFT_LINKS }).ok()
    }

    /// Fails for a member that is no group.
    pub fn members(&self, group: &Member) -> Parsed<Vec<Member>> {
        let address = match &group.object {
            Object::Group(address) => *address,
            Object::Array(_) => return Err(invalid("it is an array, not a group")),
            Object::Unreachable(cause) => return Err(invalid(format!("it {cause}"))),
            Object::Damaged(cause) => return Err(invalid(cause)),
        };
        let mut members = Vec::new();
        for link in links(self.structure, &Header::read(self.structure, address)?)? {
            let path = if group.path.is_empty() { link.name } else { format!("{}/{}", group.path, link.name) };
            let object = match self.follow(address, &link.target, &mut { MAX_SOFT_LINKS }) {
                Ok(target) => {
                    self.object(target, &path).unwrap_or_else(|error| Some(Object::Damaged(error.to_string())))
                }
                Err(cause) => Some(Object::Unreachable(cause)),
            };
            members.extend(object.map(|object| Member { path, object }));
        }
        Ok(members)
    }

    /// Nothing, for a named type.
    fn object(&self, address: u64, path: &str) -> Parsed<Option<Object>> {
        let header = Header::read(self.structure, address)?;
        if header.has(MSG_DATA_LAYOUT) {
            return Ok(Some(Object::Array(Array::new(path, &header, self.structure)?)));
        }
        Ok((header.has(MSG_SYMBOL_TABLE) || header.has(MSG_LINK_INFO)).then_some(Object::Group(address)))
    }

    /// The address that a link in `group` leads to.
    fn follow(&self, group: u64, target: &LinkTarget, links_left: &mut u32) -> Result<u64, String> {
        let path = match target {
            LinkTarget::Hard { address } => return Ok(*address),
            LinkTarget::External { filename, .. } => {
                return Err(format!("is a link into the file {filename:?}, which epifeed does not follow"));
            }
            LinkTarget::Soft { path } => path,
        };
        *links_left = links_left.checked_sub(1).ok_or("is a soft link that leads in a circle")?;
        let mut address = if path.starts_with('/') { self.root } else { group };
        for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
            let links = self.links_by_name(address).ok();
            let next = links.as_ref().and_then(|links| links.get(name));
            let next = next.ok_or_else(|| format!("is a soft link to {path:?}, where there is nothing"))?;
            address = self.follow(address, next, links_left)?;
        }
        Ok(address)
    }

    fn links_by_name(&self, group: u64) -> Parsed<Rc<HashMap<String, LinkTarget>>> {
        if let Some(known) = self.crossed.borrow().get(&group) {
            return Ok(known.clone());
        }
        let links = links(self.structure, &Header::read(self.structure, group)?)?;
        let links = Rc::new(HashMap::from_iter(links.into_iter().map(|link| (link.name, link.target))));
        self.crossed.borrow_mut().insert(group, links.clone());
        Ok(links)
    }

    /// The arrays at any depth in a group. Links to the groups at `fences` are not followed.
    pub fn arrays(&self, group: &Member, fences: &HashSet<u64>) -> Parsed<Arrays> {
        let skipped = if group.path.is_empty() { 0 } else { group.path.len() + 1 };
        let mut arrays = Arrays::new();
        let mut entries = 0;
        // Each with the addresses of the groups that lead to it, since a link may lead back to one.
        let mut unvisited = vec![(group.clone(), vec![self.root])];
        while let Some((group, mut way)) = unvisited.pop() {
            way.extend(group.address());
            for member in self.members(&group)? {
                entries += 1;
                if entries > MAX_ENTRIES {
                    return Err(invalid(format!("it has over {MAX_ENTRIES} groups and arrays")));
                }
                let name = member.path[skipped..].to_owned();
                match member.object {
                    Object::Array(array) => drop(arrays.insert(name, array)),
                    Object::Unreachable(cause) => drop(arrays.insert(name, Array::unreadable(&member.path, cause))),
                    Object::Damaged(cause) => return Err(invalid(format!("{name}: {cause}"))),
                    Object::Group(address) if way.contains(&address) || fences.contains(&address) => {}
                    Object::Group(_) if name.matches('/').count() >= MAX_DEPTH => {}
                    Object::Group(_) => unvisited.push((member, way.clone())),
                }
            }
        }
        Ok(arrays)
    }
}
