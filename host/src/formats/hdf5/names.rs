//! What the names of groups and arrays say about episodes.

const EPISODES: &[&str] = &[
    "attempt",
    "clip",
    "demo",
    "demonstration",
    "ep",
    "episode",
    "recording",
    "roll",
    "rollout",
    "run",
    "seq",
    "sequence",
    "take",
    "traj",
    "trajectory",
    "trial",
];
/// What one episode has several of.
const PARTS: &[&str] = &[
    "agent", "arm", "base", "cam", "camera", "color", "depth", "finger", "follower", "gripper", "hand", "head",
    "image", "img", "joint", "leader", "left", "leg", "link", "master", "obj", "object", "player", "puppet", "rgb",
    "right", "robot", "sensor", "torso", "view", "wheel", "wrist",
];
const SEPARATORS: [char; 5] = ['_', '-', '.', ' ', '/'];

pub(super) fn last_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// `rollout_12` as `rollout_` and 12.
pub(super) fn split_number(name: &str) -> (&str, Option<i64>) {
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    name[stem.len()..].parse().map_or((name, None), |number| (stem, Some(number)))
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|letter: char| !letter.is_alphabetic()).filter(|word| !word.is_empty())
}

fn is_among(word: &str, known: &[&str]) -> bool {
    let singular = word.strip_suffix(['s', 'S']).unwrap_or(word);
    known.iter().any(|known| known.eq_ignore_ascii_case(singular))
}

pub(super) fn says_episode(name: &str) -> bool {
    words(name).any(|word| is_among(word, EPISODES))
}

pub(super) fn says_part(name: &str) -> bool {
    words(name).next().is_some() && words(name).all(|word| is_among(word, PARTS))
}

/// As `left_panda` does, but also `push_left`.
pub(super) fn mentions_part(name: &str) -> bool {
    words(name).any(|word| is_among(word, PARTS))
}

/// Such as `ep_len` or `episode_index`: a word for episodes, and then one of `properties`.
pub(super) fn says_of_episodes(name: &str, properties: &[&str]) -> bool {
    // Not all of `EPISODES`: `seq_id` often counts messages, and a run may have many episodes.
    const SUBJECTS: &[&str] = &["demo", "ep", "episode", "rollout", "traj", "trajectory", "trial"];
    let words = Vec::from_iter(words(name));
    words.len() == 2 && is_among(words[0], SUBJECTS) && is_among(words[1], properties)
}

pub(super) fn says_actions(name: &str) -> bool {
    is_among(name, &["action", "act"])
}

/// The field and the episode of an array such as `actions_3`, `actions/3`, `actions/episode_3` or `ep3_actions`.
pub(super) fn split_numbered_array(path: &str) -> Option<(&str, i64)> {
    split_leading_number(path).or_else(|| split_trailing_number(path))
}

fn split_leading_number(path: &str) -> Option<(&str, i64)> {
    let (word, rest) = path.split_at(path.find(|letter: char| letter.is_ascii_digit())?);
    let (number, field) = rest.split_once(['_', '-'])?;
    let is_episode = word.is_empty() || is_among(word.trim_end_matches(SEPARATORS), EPISODES);
    Some((field, number.parse::<i64>().ok()?)).filter(|_| is_episode && !field.is_empty())
}

fn split_trailing_number(path: &str) -> Option<(&str, i64)> {
    let (stem, number) = split_number(path);
    let stem = stem.trim_end_matches(SEPARATORS);
    let field =
        stem.rsplit_once(SEPARATORS).filter(|(_, word)| is_among(word, EPISODES)).map_or(stem, |(field, _)| field);
    Some((field, number?)).filter(|_| !field.is_empty())
}

/// `pattern` may have one `*`, which stands for any text.
pub(super) fn matches(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => name == pattern,
    }
}
