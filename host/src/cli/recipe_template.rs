//! A starter recipe for a dataset. Its comments begin with "# ", and the keys that it only suggests with a bare "#".

use epifeed_core::{Catalog, Dtype, Field, FieldKind};

/// What most vision encoders take.
const SHORT_SIDE: u64 = 224;
/// A wider field is no vector of joints or poses, and its statistics would hold up the first try.
const WIDEST_VECTOR: u64 = 1024;

const ACTION_WORDS: [&str; 4] = ["action", "actions", "act", "acts"];
const STATE_WORDS: [&str; 8] = ["state", "states", "proprio", "qpos", "pos", "pose", "position", "joint"];
/// An action with one of these in its name is an earlier one, or a label that describes it, and no target.
const INPUT_WORDS: [&str; 7] = ["obs", "observation", "observations", "last", "prev", "previous", "annotation"];

/// What a policy is likely to use a field for. No format states it, so this goes by names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Action,
    State,
    Picture,
    Other,
}

pub(super) fn recipe_template(catalog: &Catalog, episode_layout: Option<&str>) -> String {
    let is_in_every_sample =
        |field: &Field| [Field::EPISODE_INDEX, Field::FRAME_INDEX, Field::TASK].contains(&&*field.name);
    let fields = catalog.fields.iter().filter(|field| !is_in_every_sample(field));
    let mut fields = Vec::from_iter(fields.map(|field| (role(field), field)));
    fields.sort_by_key(|&(role, _)| role);
    let knows_a_role = fields.iter().any(|&(role, _)| role != Role::Other);

    let mut sections = vec![top_level_keys(catalog, episode_layout)];
    for (role, field) in fields {
        let is_read = role != Role::Other || (!knows_a_role && field.lengths.is_empty());
        let mark = if is_read { "" } else { "#" };
        let heading = format!("{mark}[fields.{}]  # {} {:?}", key(&field.name), field.dtype, field.shape);
        sections.push([heading].into_iter().chain(field_keys(role, field)).collect());
    }
    Vec::from_iter(sections.iter().map(|lines| lines.join("\n"))).join("\n\n")
}

fn top_level_keys(catalog: &Catalog, episode_layout: Option<&str>) -> Vec<String> {
    let mut lines = Vec::from_iter(
        [
            "# A sample is built around one step of an episode, its anchor, and holds the fields below.",
            "# Their roles are guessed from their names. To use a key or a field that is commented out, delete its #.",
            "# To see the samples, run: epifeed preview DATASET --recipe THIS_FILE",
            "",
            "#split = { validation = 0.1, part = \"train\" }  # holds a tenth of the episodes out",
            "#anchors = { drop_last = 1 }  # an episode's last step is no anchor",
        ]
        .map(String::from),
    );
    if catalog.fps.is_none() {
        lines.push("#fps = 10  # the dataset states no rate, which windows in `seconds` need".into());
    }
    lines.extend(episode_layout.map(|layout| format!("episode_layout = {}", quoted(layout))));
    lines
}

fn role(field: &Field) -> Role {
    let name = field.name.to_lowercase();
    let has_word =
        |words: &[&str]| name.split(|letter: char| !letter.is_alphabetic()).any(|word| words.contains(&word));
    let is_vector = (1..=WIDEST_VECTOR).contains(&field.elements()) && !field.per_episode;
    let is_whole = field.lengths.is_empty();
    let is_number = field.dtype != Dtype::Text;
    match field.kind {
        // A policy cannot see the next step, which robomimic stores beside this one.
        _ if has_word(&["next"]) => Role::Other,
        FieldKind::Picture if is_whole => Role::Picture,
        FieldKind::Array if is_vector && is_number && has_word(&ACTION_WORDS) && !has_word(&INPUT_WORDS) => {
            Role::Action
        }
        FieldKind::Array if is_vector && field.dtype.is_float() && is_whole && has_word(&STATE_WORDS) => Role::State,
        _ => Role::Other,
    }
}

fn field_keys(role: Role, field: &Field) -> Vec<String> {
    let normalization = [
        "normalize = \"min-max\"  # to the range -1 to 1; or \"quantile\", or \"mean-std\"",
        "if_constant = 0  # for a dimension that never moves",
    ];
    // Whole numbers stand for choices, which have no scale.
    let normalization = normalization.into_iter().filter(|_| field.dtype.is_float());
    let windowed = |window| [window].into_iter().chain(normalization).map(String::from).collect();
    match role {
        Role::Action => windowed("offsets = { start = 0, stop = 16 }  # the anchor and the next 15 steps"),
        Role::State => windowed("offsets = [-1, 0]  # the previous step and the anchor"),
        Role::Picture => picture_keys(field),
        Role::Other if field.lengths.is_empty() => Vec::new(),
        Role::Other => vec!["#offsets = [0]  # it lacks some rows, which only a window can pad".into()],
    }
}

fn picture_keys(field: &Field) -> Vec<String> {
    let stored = [field.shape[0], field.shape[1]];
    let short_side = stored[0].min(stored[1]);
    let resized = match short_side {
        // The size varies, or could not be measured.
        0 => [SHORT_SIDE; 2],
        _ => stored.map(|side| side * short_side.min(SHORT_SIDE) / short_side),
    };
    let mut lines = vec![
        "offsets = [-1, 0]  # the previous step and the anchor".into(),
        format!("resize = {resized:?}  # height and width"),
        "#layout = \"chw\"  # channels first, as PyTorch's models take them".into(),
    ];
    let is_8_bit = field.dtype == Dtype::Uint8;
    if !is_8_bit && field.shape[2] == 1 {
        lines.push("filter = \"nearest\"  # other filters would blend near and far in a depth map".into());
    } else if is_8_bit && field.shape[2] == 3 {
        lines.push("#augment = { preset = \"lerobot\" }  # random colours, and small turns and shifts".into());
    }
    lines
}

fn key(name: &str) -> String {
    let is_bare =
        !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter));
    if is_bare { name.into() } else { quoted(name) }
}

/// JSON's strings are TOML's too, and stay on one line.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
