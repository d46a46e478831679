//! Finding the episodes in a file, and each one's arrays and length.
//!
//! Without `episode_layout`, the first of these rules that fits decides:
//!
//! 1. SPiRL's `traj_per_file` counts the groups `trajN`.
//! 2. Groups named `trajN`, `traj_N`, `demoN`, `demo_N`, `episode_N` or `ep_N`, at the top or under `data`, are
//!    episodes. Other groups that hold the same arrays are left out with a warning.
//! 3. Other sibling groups are episodes if their names or contents show it, as `groups::by_structure` describes.
//! 4. Numbered arrays of actions, or with a word such as `trial` in their names, are judged like such groups.
//! 5. An array with a usual name cuts the file, if it shows several episodes, as `flat::by_structure` describes.
//! 6. The whole file is one episode.

use std::collections::{BTreeMap, HashSet};

use super::doubts::{self, Doubt};
use super::file::{Hdf5File, Structure};
use super::flat::{self, Cuts};
use super::groups::{self, Verdict};
use super::layout::{Division, Layout};
use super::names::{last_name, says_episode, says_part, split_number};
use super::numbered;
use super::steps::steps;
use super::tree::{Arrays, Member, Object, Tree};
use crate::{Error, Result};

/// More missing trajectories than this mean that the count itself is damaged.
const MAX_MISSING: usize = 1 << 10;

/// What one file holds.
pub(super) struct Survey {
    pub layout: Layout,
    /// Why another layout may be the right one.
    pub doubt: Option<Error>,
    /// The path and layout of its one group, if that is an episode where other files have other groups.
    /// Otherwise the group's name stays in front of its fields' names.
    pub lone_group: Option<(String, Layout)>,
    pub task: Option<String>,
    pub recordings: Vec<Found>,
}

/// Arrays with the same steps: one episode, or in a flat file all of them.
pub(super) struct Found {
    /// Its path in the file, which is empty for a whole file.
    pub path: String,
    pub number: Option<i64>,
    /// Each episode's steps, and the arrays.
    pub contents: Result<(Vec<u64>, Arrays)>,
}

impl Survey {
    fn new(layout: Layout, recordings: Vec<Found>) -> Self {
        Self { layout, doubt: None, lone_group: None, task: None, recordings }
    }

    /// Of a file that cannot be read at all.
    pub fn failed(error: Error) -> Self {
        Self::new(Layout::File, vec![Found { path: String::new(), number: None, contents: Err(error) }])
    }
}

pub(super) fn survey(file: &Hdf5File, division: &Division) -> Result<Survey> {
    file.parse(|structure| {
        let tree = Tree::new(structure).map_err(|error| file.damaged("/", error))?;
        let surveyor = Surveyor { file, tree: &tree };
        let survey = match division {
            Division::Given(layout) => surveyor.with_layout(layout)?,
            _ => surveyor.find_layout(matches!(division, Division::ByStructure))?,
        };
        Ok(Survey { task: task_of(structure), ..survey })
    })
}

/// LIBERO keeps a file's instruction in JSON.
fn task_of(structure: &Structure) -> Option<String> {
    let problem = structure.group("data").ok()?.attribute("problem_info").ok()?.read_string().ok()?;
    let problem: serde_json::Value = serde_json::from_str(&problem).ok()?;
    Some(problem["language_instruction"].as_str()?.trim_matches('"').into())
}

struct Surveyor<'a> {
    file: &'a Hdf5File<'a>,
    tree: &'a Tree<'a>,
}

impl Surveyor<'_> {
    fn with_layout(&self, layout: &Layout) -> Result<Survey> {
        let survey = match layout {
            Layout::File => self.whole(self.all_arrays()?, None)?,
            Layout::NumberedArrays => self.numbered(&self.all_arrays()?),
            Layout::Groups(patterns) => {
                self.groups(&groups::matching(self.tree, patterns).map_err(|error| self.file.damaged("/", error))?)
            }
            Layout::Flat(marks, names) => {
                let arrays = self.all_arrays()?;
                let cuts = flat::cut(self.file, &arrays, self.steps("", &arrays)?, *marks, names.clone())?;
                self.whole(arrays, Some(cuts))?
            }
        };
        if survey.recordings.is_empty() {
            let cause = format!("it has no episodes in the layout \"{layout}\"");
            return Err(Error::data(self.file.location(), cause, "correct `episode_layout`, or leave that out"));
        }
        Ok(Survey { layout: layout.clone(), ..survey })
    }

    fn find_layout(&self, by_structure: bool) -> Result<Survey> {
        let damaged = |error| self.file.damaged("/", error);
        let top = self.tree.members(&self.tree.root()).map_err(damaged)?;
        let (usual, others) = groups::with_usual_names(self.tree, &top).map_err(damaged)?;
        if let Some(count) = top.iter().find(|member| member.path == "traj_per_file" && member.array().is_some()) {
            return Ok(self.groups(&self.declared_trajectories(count, usual)?));
        }
        if !usual.is_empty() {
            let more = if by_structure { groups::lookalikes(self.tree, &usual, &others) } else { Vec::new() };
            if more.is_empty() {
                return Ok(self.groups(&usual));
            }
            let all = Layout::Groups(groups::patterns(&[&usual[..], &more[..]].concat()));
            return Ok(self.doubted(self.groups(&usual), &all));
        }
        if !by_structure {
            return self.whole(self.all_arrays()?, None);
        }

        let found = groups::by_structure(self.tree, &top);
        let as_groups = Layout::Groups(groups::patterns(&found.groups));
        let fills_file = |group: &Member| top.len() == 1 && top[0].path == group.path && !says_part(&group.path);
        match (found.verdict, &found.groups[..]) {
            (verdict, [only]) if verdict == Verdict::Episodes || fills_file(only) => {
                Ok(Survey { lone_group: Some((only.path.clone(), as_groups)), ..self.without_groups()? })
            }
            (Verdict::Episodes, groups) if groups.iter().all(|group| says_episode(&group.path)) => {
                Ok(self.groups(groups))
            }
            (Verdict::Episodes, groups) => {
                let survey = self.groups(groups);
                let contents = survey.recordings.iter().flat_map(|found| &found.contents);
                let doubt = doubts::of_groups(&Vec::from_iter(contents.map(|(_, arrays)| arrays)));
                Ok(self.questioned(survey, doubt))
            }
            (Verdict::LikelyEpisodes, _) => Ok(self.doubted(self.groups(&found.groups), &Layout::File)),
            (Verdict::LikelyParts, _) => Ok(self.doubted(self.without_groups()?, &as_groups)),
            (Verdict::Parts, _) => self.without_groups(),
        }
    }

    /// For a file whose groups are no episodes.
    fn without_groups(&self) -> Result<Survey> {
        let arrays = self.all_arrays()?;
        match numbered::judge(&arrays) {
            Verdict::Episodes => return Ok(self.numbered(&arrays)),
            Verdict::LikelyEpisodes => return Ok(self.doubted(self.numbered(&arrays), &Layout::File)),
            Verdict::LikelyParts => return Ok(self.doubted(self.whole(arrays, None)?, &Layout::NumberedArrays)),
            Verdict::Parts => {}
        }
        let steps = self.steps("", &arrays)?;
        let Some(cuts) = flat::by_structure(self.file, &arrays, steps)? else {
            let doubt = doubts::of_whole_file(&arrays, steps);
            return Ok(self.questioned(self.whole(arrays, None)?, doubt));
        };
        let alternative = cuts.alternative.clone();
        let survey = self.whole(arrays, Some(cuts))?;
        Ok(match alternative {
            Some(other) => self.doubted(survey, &other),
            None => survey,
        })
    }

    /// Warns of a reading that no layout gives.
    fn questioned(&self, survey: Survey, doubt: Option<Doubt>) -> Survey {
        let chosen = &survey.layout;
        let doubt = doubt.map(|Doubt { reading, remedy }| {
            let cause = format!("its episodes are taken to be in the layout \"{chosen}\", but {reading}");
            let remedy = format!("if so, {remedy}; if not, set `episode_layout` to \"{chosen}\"");
            Error::data(self.file.location(), cause, remedy)
        });
        Survey { doubt, ..survey }
    }

    /// Warns that another layout may be meant.
    fn doubted(&self, survey: Survey, other: &Layout) -> Survey {
        let chosen = &survey.layout;
        let cause = format!("its episodes are taken to be in the layout \"{chosen}\", but \"{other}\" may be meant");
        let remedy = "say which with the recipe's `episode_layout`, or with --episode-layout";
        Survey { doubt: Some(Error::data(self.file.location(), cause, remedy)), ..survey }
    }

    /// SPiRL's files have as many as `traj_per_file` says.
    fn declared_trajectories(&self, count: &Member, groups: Vec<Member>) -> Result<Vec<Member>> {
        let damaged = |cause: String| self.file.damaged(&count.path, cause);
        let declared = count.array().map(|array| array.numbers(self.file)).transpose()?.unwrap_or_default();
        let count = match declared[..] {
            [count] if (0.0..16_777_216.0).contains(&count) => count as usize,
            _ => return Err(damaged("it is no count".into())),
        };
        if count > groups.len() + MAX_MISSING {
            return Err(damaged(format!("it is {count}, but there are {} groups", groups.len())));
        }
        let mut by_path = BTreeMap::from_iter(groups.into_iter().map(|group| (group.path.clone(), group)));
        let trajectory = |number| {
            let path = format!("traj{number}");
            let object = Object::Damaged("traj_per_file counts it, but it is not there".into());
            by_path.remove(&path).unwrap_or(Member { path, object })
        };
        Ok((0..count).map(trajectory).collect())
    }

    fn groups(&self, groups: &[Member]) -> Survey {
        // A link from one episode to another, or to the group that holds them, adds no fields.
        let parents =
            HashSet::<&str>::from_iter(groups.iter().filter_map(|group| Some(group.path.rsplit_once('/')?.0)));
        let parents = parents.into_iter().filter_map(|path| self.tree.address_of(path));
        let fences = HashSet::from_iter(groups.iter().filter_map(Member::address).chain(parents));
        let found = |group: &Member| {
            let arrays = self.tree.arrays(group, &fences).map_err(|error| self.file.damaged(&group.path, error));
            self.episode(group.path.clone(), split_number(group.name()).1, arrays)
        };
        Survey::new(Layout::Groups(groups::patterns(groups)), groups.iter().map(found).collect())
    }

    fn numbered(&self, arrays: &Arrays) -> Survey {
        let found = |(number, arrays): (i64, Arrays)| self.episode(number.to_string(), Some(number), Ok(arrays));
        Survey::new(Layout::NumberedArrays, numbered::by_number(arrays).into_iter().map(found).collect())
    }

    fn whole(&self, arrays: Arrays, cuts: Option<Cuts>) -> Result<Survey> {
        let uncut = Cuts { layout: Layout::File, lengths: vec![self.steps("", &arrays)?], alternative: None };
        let Cuts { layout, lengths, .. } = cuts.filter(|cuts| !cuts.lengths.is_empty()).unwrap_or(uncut);
        Ok(Survey::new(layout, vec![Found { path: String::new(), number: None, contents: Ok((lengths, arrays)) }]))
    }

    fn episode(&self, path: String, number: Option<i64>, arrays: Result<Arrays>) -> Found {
        let contents = arrays.and_then(|arrays| Ok((self.lengths(&path, &arrays)?, arrays)));
        Found { path, number, contents }
    }

    /// A group that is not called an episode, such as `train`, may hold several in a row.
    ///
    /// It stays whole if its flags leave doubt, where a file would be cut with a warning.
    fn lengths(&self, path: &str, arrays: &Arrays) -> Result<Vec<u64>> {
        let steps = self.steps(path, arrays)?;
        let name = last_name(path);
        if says_episode(name) || split_number(name).0.is_empty() {
            return Ok(vec![steps]);
        }
        let cuts = flat::by_structure(self.file, arrays, steps)?.filter(|cuts| cuts.alternative.is_none());
        Ok(cuts.map_or(vec![steps], |cuts| cuts.lengths))
    }

    fn all_arrays(&self) -> Result<Arrays> {
        self.tree.arrays(&self.tree.root(), &HashSet::new()).map_err(|error| self.file.damaged("/", error))
    }

    fn steps(&self, path: &str, arrays: &Arrays) -> Result<u64> {
        let is_spirl = split_number(path).0 == "traj";
        steps(arrays, is_spirl).ok_or_else(|| {
            let remedy = "store arrays with a row a step, at the top or in groups such as data/demo_0";
            Error::data(self.file.location(), format!("there are no arrays with rows in \"/{path}\""), remedy)
        })
    }
}
