//! Which groups of a file are episodes.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::file::Parsed;
use super::names::{matches, mentions_part, says_actions, says_episode, says_part, split_number};
use super::steps::steps;
use super::tree::{Member, Object, Tree};

/// What SPiRL, robomimic and their like call episodes, before their numbers.
const USUAL_NAMES: [&str; 6] = ["traj", "traj_", "demo_", "demo", "episode_", "ep_"];
/// Of an episode's group.
const MAX_DEPTH: usize = 4;

/// What some groups or arrays that look alike are. The order is that of precedence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    /// Parts of one episode, such as its cameras or arms.
    #[default]
    Parts,
    LikelyParts,
    LikelyEpisodes,
    Episodes,
}

/// Groups that may be episodes.
#[derive(Default)]
pub(super) struct Candidates {
    pub groups: Vec<Member>,
    pub verdict: Verdict,
}

fn is_no_array(member: &&Member) -> bool {
    member.array().is_none()
}

fn has_usual_name(member: &Member) -> bool {
    matches!(split_number(member.name()), (name, Some(_)) if USUAL_NAMES.contains(&name))
}

/// The groups with a usual name and a number, at the top or under `data`, by number. Then the other groups there.
pub(super) fn with_usual_names(tree: &Tree, top: &[Member]) -> Parsed<(Vec<Member>, Vec<Member>)> {
    let data = top.iter().find(|member| member.path == "data" && member.address().is_some());
    let in_data = data.map(|data| tree.members(data)).transpose()?.unwrap_or_default();
    let all = top.iter().filter(|member| member.path != "data").chain(&in_data).filter(is_no_array);
    let (mut groups, others): (Vec<Member>, Vec<Member>) = all.cloned().partition(has_usual_name);
    groups.sort_by_cached_key(|group| (split_number(group.name()).1, group.path.clone()));
    Ok((groups, others))
}

/// Those among `others`, or in them with a usual name, that hold what the first of `episodes` does.
pub(super) fn lookalikes(tree: &Tree, episodes: &[Member], others: &[Member]) -> Vec<Member> {
    let Some(first) = episodes.first().filter(|_| !others.is_empty()) else { return Vec::new() };
    let model = tree.members(first).unwrap_or_default();
    let taken: HashSet<u64> = episodes.iter().filter_map(Member::address).collect();
    let is_new = |group: &Member| group.address().is_some_and(|address| !taken.contains(&address));
    let mut found = Vec::new();
    for other in others.iter().filter(|other| is_new(other)) {
        let members = tree.members(other).unwrap_or_default();
        if are_alike(&model, &members) {
            found.push(other.clone());
        }
        found.extend(members.into_iter().filter(|inner| {
            has_usual_name(inner) && is_new(inner) && tree.members(inner).is_ok_and(|own| are_alike(&model, &own))
        }));
    }
    found
}

/// Whether most members of two groups have the same names and numbers of axes, which an episode's statistics have not.
fn are_alike(first: &[Member], second: &[Member]) -> bool {
    fn kind(member: &Member) -> (&str, Option<usize>) {
        (member.name(), member.array().map(|array| array.shape.len()))
    }
    let kinds = BTreeSet::from_iter(first.iter().map(kind));
    2 * second.iter().filter(|member| kinds.contains(&kind(member))).count() > first.len().max(second.len())
}

/// The groups whose paths match any of the patterns.
pub(super) fn matching(tree: &Tree, patterns: &[String]) -> Parsed<Vec<Member>> {
    let mut groups = Vec::new();
    for pattern in patterns {
        let mut reached = vec![tree.root()];
        for part in pattern.split('/') {
            let members = reached.iter().map(|group| tree.members(group)).collect::<Parsed<Vec<_>>>()?;
            let members = members.iter().flatten().filter(is_no_array);
            reached = members.filter(|member| matches(part, member.name())).cloned().collect();
        }
        groups.extend(reached);
    }
    sort(&mut groups);
    groups.dedup_by(|a, b| a.path == b.path);
    Ok(groups)
}

/// As few patterns as name these groups.
pub(super) fn patterns(groups: &[Member]) -> Vec<String> {
    let mut by_parent = BTreeMap::<&str, BTreeSet<Option<&str>>>::new();
    for group in groups {
        let (name, number) = split_number(group.name());
        let parent = &group.path[..group.path.len() - group.name().len()];
        by_parent.entry(parent).or_default().insert(number.map(|_| name));
    }
    let pattern = |(parent, names): (&str, BTreeSet<Option<&str>>)| {
        let shared = names.first().copied().flatten().filter(|_| names.len() == 1);
        format!("{parent}{}*", shared.unwrap_or_default())
    };
    by_parent.into_iter().map(pattern).collect()
}

fn sort(groups: &mut [Member]) {
    groups.sort_by_cached_key(|group| {
        let parts = group.path.split('/').map(split_number).map(|(name, number)| (name.to_owned(), number));
        (Vec::from_iter(parts), group.path.clone())
    });
}

/// Tells episodes by what the groups hold. `top` are the members of the file's root.
///
/// Sibling groups under any parent are episodes if they are numbered and have a word such as `trial` or `rollout` in
/// their names, if they are bare numbers and hold actions, or if they hold actions of different lengths. Groups such as
/// `camera_0` or `arms/1` are parts of one episode, and so are groups beside the file's own actions or beside an array
/// of their length. Any other groups that look alike get a warning that names both readings.
pub(super) fn by_structure(tree: &Tree, top: &[Member]) -> Candidates {
    let mut search = Search { tree, seen: HashSet::from_iter(tree.root().address()) };
    let mut found = search.among(top, &BTreeSet::new(), 1);
    sort(&mut found.groups);
    found
}

struct Search<'a> {
    tree: &'a Tree<'a>,
    /// The groups that have been looked into. Another link to one of them is no further episode.
    seen: HashSet<u64>,
}

/// A member that is no array, with its own members if they can be read.
struct Sibling<'a> {
    member: &'a Member,
    members: Option<Vec<Member>>,
}

impl Sibling<'_> {
    fn holds_actions(&self) -> bool {
        self.members.as_deref().is_some_and(holds_actions)
    }

    /// Its name, or for a bare number such as that of `arms/0` its parent's.
    fn title(&self) -> &str {
        self.member.path.rsplit('/').nth(usize::from(self.family() == Some(""))).unwrap_or_default()
    }

    /// Its name without its number, if it has one.
    fn family(&self) -> Option<&str> {
        let (name, number) = split_number(self.member.name());
        number.map(|_| name)
    }
}

fn holds_actions(members: &[Member]) -> bool {
    members.iter().any(|member| says_actions(member.name()))
}

impl Search<'_> {
    /// `outer_rows` are the lengths of the arrays in the groups above.
    fn among(&mut self, members: &[Member], outer_rows: &BTreeSet<u64>, depth: usize) -> Candidates {
        if holds_actions(members) || depth > MAX_DEPTH {
            // These actions may be only the statistics of those in the groups.
            let is_named = |member: &&Member| split_number(member.name()).1.is_some() && says_episode(member.name());
            let groups = Vec::from_iter(members.iter().filter(is_no_array).filter(is_named).cloned());
            let verdict = if groups.len() > 1 { Verdict::LikelyParts } else { Verdict::Parts };
            return Candidates { groups, verdict };
        }
        let siblings = self.siblings(members);
        let acting = Vec::from_iter(siblings.iter().filter(|sibling| sibling.holds_actions()));
        // One group such as `robot` may hold the actions of the one episode that the others are parts of.
        let lone_actor = if let [only] = acting[..] { only.members.as_deref() } else { None };
        let beside = members.iter().chain(lone_actor.unwrap_or_default());
        let own_rows = beside.filter_map(|member| member.array()?.shape.first().copied());
        let outer_rows = &outer_rows.iter().copied().chain(own_rows).collect();

        // A group that cannot be read goes with its like, so that it is refused and not skipped.
        let families = BTreeSet::from_iter(acting.iter().filter_map(|sibling| sibling.family()));
        // A name such as a hash ends in a digit only by chance.
        let model = acting.iter().find(|sibling| sibling.family().is_some()).and_then(|first| first.members.as_deref());
        let belongs = |sibling: &&Sibling| match sibling.family() {
            Some(family) => families.contains(family),
            None if sibling.holds_actions() => {
                model.zip(sibling.members.as_deref()).is_none_or(|(model, own)| are_alike(model, own))
            }
            None => families.is_empty() && matches!(sibling.member.object, Object::Damaged(_)),
        };
        let with_actions = Vec::from_iter(siblings.iter().filter(belongs));
        let mut best = Candidates::default();
        if !acting.is_empty() {
            best = self.judge(&with_actions, true, outer_rows);
            if best.verdict >= Verdict::LikelyEpisodes {
                return best;
            }
        }

        let mut deeper = Vec::from_iter(
            siblings.iter().flat_map(|sibling| &sibling.members).map(|inner| self.among(inner, outer_rows, depth + 1)),
        );
        let verdict = deeper.iter().map(|found| found.verdict).max().unwrap_or_default();
        deeper.retain(|found| found.verdict >= verdict.min(Verdict::LikelyEpisodes));
        let deeper = Candidates { groups: deeper.into_iter().flat_map(|found| found.groups).collect(), verdict };

        let mut numbered = BTreeMap::<&str, Vec<&Sibling>>::new();
        for (family, sibling) in siblings.iter().filter_map(|sibling| Some((sibling.family()?, sibling))) {
            numbered.entry(family).or_default().push(sibling);
        }
        numbered.retain(|family, _| !families.contains(family) && deeper.verdict < Verdict::Episodes);
        let without_actions = numbered.into_values().map(|family| self.judge(&family, false, outer_rows));
        let better = |best: Candidates, next: Candidates| if next.verdict > best.verdict { next } else { best };
        let mut best = [deeper].into_iter().chain(without_actions).fold(best, better);
        if lone_actor.is_some() && best.verdict == Verdict::LikelyEpisodes {
            best.verdict = Verdict::LikelyParts;
        }
        best
    }

    fn siblings<'m>(&mut self, members: &'m [Member]) -> Vec<Sibling<'m>> {
        let mut groups = Vec::from_iter(members.iter().filter(is_no_array));
        // Of two links to one group, such as `rollout_7` and `latest`, the numbered one counts.
        groups.sort_by_key(|member| split_number(member.name()).1.is_none());
        groups.retain(|member| member.address().is_none_or(|address| self.seen.insert(address)));
        groups.into_iter().map(|member| Sibling { member, members: self.tree.members(member).ok() }).collect()
    }

    fn judge(&self, siblings: &[&Sibling], have_actions: bool, outer_rows: &BTreeSet<u64>) -> Candidates {
        let names = || siblings.iter().map(|sibling| sibling.member.name());
        let are_numbered = siblings.iter().all(|sibling| sibling.family().is_some());
        let have_titles_of_parts = siblings.iter().all(|sibling| says_part(sibling.title()));
        // `robot/0` may be one robot's first episode, unlike `robots/0`.
        let may_count_episodes = |sibling: &&Sibling| sibling.family() == Some("") && !sibling.title().ends_with('s');
        let are_named_as_parts = have_titles_of_parts && !(have_actions && siblings.iter().any(may_count_episodes));
        let is_bare_number = |name| have_actions && !have_titles_of_parts && split_number(name).0.is_empty();
        let verdict = if are_numbered && names().all(|name| says_episode(name) || is_bare_number(name)) {
            Verdict::Episodes
        } else if siblings.len() < 2 {
            Verdict::Parts
        } else {
            let length = |sibling: &&Sibling| steps(&self.tree.arrays(sibling.member, &HashSet::new()).ok()?, false);
            let evidence = Evidence {
                lengths: siblings.iter().filter_map(length).collect(),
                have_actions,
                are_named_as_parts,
                mention_parts: names().all(mentions_part),
                look_repeated: are_numbered || siblings.len() > 2,
            };
            evidence.verdict(outer_rows)
        };
        Candidates { groups: siblings.iter().map(|sibling| sibling.member.clone()).collect(), verdict }
    }
}

/// What is known of several groups or sets of arrays whose names do not call them episodes.
pub(super) struct Evidence {
    /// Each one's steps.
    pub lengths: Vec<u64>,
    pub have_actions: bool,
    pub are_named_as_parts: bool,
    pub mention_parts: bool,
    /// They could be any number of one thing, unlike a pair such as two arms.
    pub look_repeated: bool,
}

impl Evidence {
    /// `outer_rows` are the lengths of the arrays that belong to none of them.
    pub fn verdict(&self, outer_rows: &BTreeSet<u64>) -> Verdict {
        let (Some(shortest), Some(longest)) = (self.lengths.iter().min(), self.lengths.iter().max()) else {
            return Verdict::Parts;
        };
        // Cameras and arms often differ by a row.
        let lengths_differ = longest - shortest > u64::from(!self.have_actions || self.mention_parts);
        // An array with a row for each of them says nothing of their steps.
        let is_shared_clock = |rows: &u64| outer_rows.contains(rows) && *rows != self.lengths.len() as u64;
        let share_a_clock = self.lengths.iter().any(is_shared_clock);
        match (self.have_actions, lengths_differ) {
            (true, true) if self.are_named_as_parts => Verdict::LikelyParts,
            (true, true) => Verdict::Episodes,
            _ if self.are_named_as_parts || share_a_clock => Verdict::Parts,
            (true, false) if self.look_repeated => Verdict::LikelyEpisodes,
            (false, true) => Verdict::LikelyEpisodes,
            _ => Verdict::LikelyParts,
        }
    }
}
