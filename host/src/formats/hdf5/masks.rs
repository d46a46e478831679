//! robomimic's masks: arrays under `mask/` that list episodes by the names of their groups.
//!
//! The names are fixed or variable-length strings such as `demo_3`, in any order. In a folder, each file goes by its
//! own mask, and needs one unless `episodes` or `exclude` leaves all of its episodes out. Other formats have no masks.

use std::collections::BTreeSet;

use super::array::Array;
use super::file::Hdf5File;
use super::tree::Tree;
use crate::runtime::Context;
use crate::storage::Location;
use crate::{Error, Result};

const GROUP: &str = "mask";
/// Far more than any list of names takes.
const MAX_BYTES: u64 = 256 << 20;

/// The names in one mask of a file. Each must be among its `episodes`.
pub(super) fn read(
    location: &Location,
    name: &str,
    episodes: &BTreeSet<&str>,
    context: &Context,
) -> Result<BTreeSet<String>> {
    let file = Hdf5File::open(location, context)?;
    let array = find(&file, name)?;
    let key = &array.key;
    // NumPy gives an empty list the type of floats.
    if array.shape == [0] {
        return Ok(BTreeSet::new());
    }
    if !array.element.is_string()
        || array.shape.len() != 1
        || array.rows().saturating_mul(array.row_bytes()) > MAX_BYTES
    {
        return Err(Error::data(location, format!("{key:?} is no list of names"), "store names such as demo_0 in it"));
    }
    let stored = array.read_start(&file, array.rows())?;
    let listed = stored.chunks_exact(array.row_bytes().max(1) as usize).map(|row| {
        let listed = String::from_utf8_lossy(array.element.text(&array.contents(&file, row)?)).into_owned();
        if episodes.contains(&*listed) {
            return Ok(listed);
        }
        Err(Error::data(location, format!("{key:?} lists {listed:?}, which is no episode here"), "write the mask anew"))
    });
    listed.collect()
}

fn find(file: &Hdf5File, name: &str) -> Result<Array> {
    let masks = file.parse(|structure| {
        let members = || {
            let tree = Tree::new(structure)?;
            let group = tree.members(&tree.root())?.into_iter().find(|member| member.path == GROUP);
            group.filter(|group| group.array().is_none()).map_or(Ok(Vec::new()), |group| tree.members(&group))
        };
        members().map_err(|error| file.damaged(GROUP, error))
    })?;
    let name = name.strip_prefix("mask/").unwrap_or(name);
    masks.iter().find(|mask| mask.name() == name).and_then(|mask| mask.array().cloned()).ok_or_else(|| {
        let names = Vec::from_iter(masks.iter().map(|mask| mask.name()));
        let remedy = if names.is_empty() { "use `split`".into() } else { format!("choose from {}", names.join(", ")) };
        Error::usage(format!("filter.mask: there is no mask {name:?}")).in_file(file.location()).with_remedy(remedy)
    })
}
