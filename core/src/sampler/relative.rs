//! Taking a field's values relative to the anchor step of another, and back.

use std::collections::BTreeMap;

use super::columns::Columns;
use super::joined::JoinedFields;
use super::poses::{Flaw, PosePlace, RotationPlace, read_all};
use super::rows::Source;
use super::schema::Input;
use crate::catalog::Catalog;
use crate::error::{Error, Result, require};
use crate::recipe::{PoseFrame, ReferencePose, Relative};
use crate::rotation::Rotation;

#[derive(Debug)]
pub(super) struct Relation {
    /// The inputs that are read at the anchor.
    pub sources: Vec<Source>,
    columns: Columns,
    /// Pairs of a dimension and the column of the reference to subtract from it.
    subtraction: Vec<(usize, usize)>,
    poses: Vec<PoseRelation>,
    frame: PoseFrame,
}

/// What the reference's rotation does to one pose.
#[derive(Debug)]
struct PoseRelation {
    /// Among the field's poses.
    pose: usize,
    reference: RotationPlace,
    /// The pose's rotation is relative.
    turns: bool,
    /// Its position, if that is given in the reference's axes.
    local_position: Option<[usize; 3]>,
}

/// The anchor's step of `relative.to`.
#[derive(Default)]
pub(super) struct Reference {
    values: Vec<f64>,
    /// The same without rounding. Empty unless they hold 64-bit integers.
    exact: Vec<Option<i128>>,
    /// One for each [`PoseRelation`].
    rotations: Vec<Rotation>,
}

impl Relation {
    pub fn new(
        rule: &Relative,
        own: &JoinedFields,
        poses: &[PosePlace],
        catalog: &Catalog,
        inputs: &mut Vec<Input>,
    ) -> Result<Self> {
        let other = JoinedFields::new(&rule.to.0, catalog)?;
        require!(other.is_numeric(), "to: name a field of numbers");
        require!(
            other.fields.iter().all(|(_, field)| field.lengths.is_empty()),
            "to: name a field that has a row at every step"
        );
        require!(
            !poses.is_empty() || (rule.frame.is_none() && rule.poses.is_none()),
            "`frame` and `poses` apply only to a field that has `poses` of its own"
        );
        let absolute = own.positions(&rule.absolute)?;
        let their_poses = reference_poses(rule, poses.len(), &other)?;
        let is_paired_by_pose = |dimension: &usize| {
            their_poses.is_some() && poses.iter().flat_map(PosePlace::dimensions).any(|at| at == *dimension)
        };
        let moved = (0..own.width()).filter(|dimension| !absolute.contains(dimension));
        let moved: Vec<usize> = moved.filter(|dimension| !is_paired_by_pose(dimension)).collect();
        let mut pairs = pair_up(rule, &moved, own, &other, their_poses.as_deref().unwrap_or_default())?;

        let frame = rule.frame.unwrap_or_default();
        let mut relations = Vec::new();
        for (at, pose) in poses.iter().enumerate() {
            let theirs = their_poses.as_ref().map(|places| &places[at]);
            let relation = PoseRelation::new(at, pose, theirs, &absolute, frame, &mut pairs);
            relations.extend(relation.map_err(|error| error.under(&format!("pose {at}")))?);
        }
        let sources = other.register(None, inputs)?;
        let columns = Columns::new(&sources, other.picks.as_deref());
        Ok(Self { sources, columns, subtraction: pairs.into_iter().collect(), poses: relations, frame })
    }

    /// `rows` has the anchor's row of each of [`Self::sources`].
    pub fn read(&self, rows: &[&[u8]], reference: &mut Reference) -> std::result::Result<(), Flaw> {
        self.columns.decode(rows, 0, &mut reference.values);
        if self.columns.has_wide_integers() {
            self.columns.decode_integers(rows, 0, &mut reference.exact);
        }
        let places = self.poses.iter().map(|pose| &pose.reference);
        read_all(places, &reference.values, &mut reference.rotations)
            .map_err(|flaw| format!("in `relative.to`, {flaw}"))
    }

    /// `exact` has the values without rounding, as far as they are integers and [`Reference::is_exact`].
    pub fn apply(&self, reference: &Reference, exact: &[Option<i128>], values: &mut [f64], rotations: &mut [Rotation]) {
        for &(dimension, column) in &self.subtraction {
            values[dimension] -= reference.values[column];
        }
        // Times in nanoseconds have more digits than `f64`, though their differences have not.
        for &(dimension, column) in self.subtraction.iter().filter(|_| !exact.is_empty()) {
            if let Some((value, reference)) = exact[dimension].zip(reference.exact[column]) {
                values[dimension] = (value - reference) as f64;
            }
        }
        self.turn(reference.rotations.iter().map(|rotation| rotation.inverse()), values, rotations);
    }

    pub fn undo(&self, reference: &Reference, values: &mut [f64], rotations: &mut [Rotation]) {
        self.turn(reference.rotations.iter().copied(), values, rotations);
        for &(dimension, column) in &self.subtraction {
            values[dimension] += reference.values[column];
        }
    }

    /// `turns` has one rotation for each related pose.
    fn turn(&self, turns: impl Iterator<Item = Rotation>, values: &mut [f64], rotations: &mut [Rotation]) {
        for (relation, turn) in self.poses.iter().zip(turns) {
            if let Some(position) = relation.local_position {
                let turned = turn.apply(position.map(|dimension| values[dimension]));
                position.into_iter().zip(turned).for_each(|(dimension, value)| values[dimension] = value);
            }
            let rotation = &mut rotations[relation.pose];
            match self.frame {
                _ if !relation.turns => {}
                PoseFrame::World => *rotation = *rotation * turn,
                PoseFrame::Local => *rotation = turn * *rotation,
            }
        }
    }
}

impl Reference {
    pub fn is_exact(&self) -> bool {
        !self.exact.is_empty()
    }
}

impl PoseRelation {
    /// Leaves the pose's position among the `pairs` to subtract, and takes its rotation out. Nothing, if the pose has no
    /// use for the reference's rotation.
    fn new(
        at: usize,
        pose: &PosePlace,
        theirs: Option<&PosePlace>,
        absolute: &[usize],
        frame: PoseFrame,
        pairs: &mut BTreeMap<usize, usize>,
    ) -> Result<Option<Self>> {
        let is_relative = |dimension: &usize| !absolute.contains(dimension);
        let turns = pose.rotation.dimensions.iter().all(is_relative);
        require!(
            turns || !pose.rotation.dimensions.iter().any(is_relative),
            "`absolute` has a part of its rotation; list all of its dimensions, or none"
        );
        let position = pose.position.filter(|position| position.iter().any(is_relative));
        let local_position = position.filter(|_| frame == PoseFrame::Local);
        require!(
            local_position.iter().flatten().all(is_relative),
            "`absolute` has a part of its position, which the local frame turns as a whole; list all three, or none"
        );
        if let Some((position, theirs)) = position.zip(theirs) {
            let columns = theirs.position.ok_or_else(|| Error::Recipe("give its `position` in `poses` too".into()))?;
            pairs.extend(position.into_iter().zip(columns).filter(|(dimension, _)| is_relative(dimension)));
        }
        if !turns && local_position.is_none() {
            return Ok(None);
        }
        let reference = match theirs {
            Some(theirs) => theirs.rotation.clone(),
            None => {
                let columns: Option<_> =
                    pose.rotation.dimensions.iter().map(|dimension| pairs.remove(dimension)).collect();
                let unknown =
                    "the local frame needs the rotation of `to`, though this one is absolute; give it in `poses`";
                RotationPlace { dimensions: columns.ok_or(Error::Recipe(unknown.into()))?, form: pose.rotation.form }
            }
        };
        Ok(Some(Self { pose: at, reference, turns, local_position }))
    }
}

fn reference_poses(rule: &Relative, count: usize, other: &JoinedFields) -> Result<Option<Vec<PosePlace>>> {
    let Some(poses) = &rule.poses else { return Ok(None) };
    require!(poses.len() == count, "poses: give one for each of the field's {count}");
    let place = |(at, pose): (usize, &ReferencePose)| {
        PosePlace::new(pose.position.as_deref(), &pose.rotation, pose.stored, other)
            .map_err(|error| error.under(&format!("poses[{at}]")))
    };
    poses.iter().enumerate().map(place).collect::<Result<_>>().map(Some)
}

/// The column of `other` for each of the `moved` dimensions of `own`.
fn pair_up(
    rule: &Relative,
    moved: &[usize],
    own: &JoinedFields,
    other: &JoinedFields,
    their_poses: &[PosePlace],
) -> Result<BTreeMap<usize, usize>> {
    if let Some(columns) = &rule.columns {
        let columns = other.positions(columns)?;
        // One for every dimension reads like `dimensions`, and cannot be mistaken for the shorter list.
        if columns.len() == own.width() {
            return Ok(moved.iter().map(|&dimension| (dimension, columns[dimension])).collect());
        }
        require!(columns.len() == moved.len(), "columns: give one for each of the {} relative dimensions", moved.len());
        return Ok(moved.iter().copied().zip(columns).collect());
    }
    if moved.is_empty() && !their_poses.is_empty() {
        return Ok(BTreeMap::new());
    }
    let ours = own.width();
    let theirs = other.width();
    require!(ours == theirs, "this field has {ours} values and `to` has {theirs}; pair them up with `columns`");
    if let Some(taken) = their_poses.iter().flat_map(PosePlace::dimensions).find(|column| moved.contains(column)) {
        return Err(Error::Recipe(format!(
            "dimension {taken} is part of a pose in `to`, but not here; list it in `absolute`, or give `columns`"
        )));
    }
    let [ours, theirs] = [own, other].map(JoinedFields::dimension_names);
    let is_elsewhere = |&at: &usize| ours[at] != theirs[at] && !ours[at].is_empty() && theirs.contains(&ours[at]);
    if let Some(at) = moved.iter().copied().find(is_elsewhere) {
        let name = &ours[at];
        return Err(Error::Recipe(format!("{name:?} lies at another position in `to`; pair them up with `columns`")));
    }
    Ok(moved.iter().map(|&dimension| (dimension, dimension)).collect())
}
