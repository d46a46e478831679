//! The keys of one field.

use serde::{Deserialize, Serialize};

use super::{At, Between, Boundary, Dimensions, Pose, PoseFrame, ReferencePose};
use super::{
    Augment, Choose, Dimension, Dropout, Embed, MaskTokens, Noise, Pad, Sequence, StatsSource, Substitute, Summary,
    Tokenize, without_nulls,
};
use crate::dtype::Dtype;
use crate::lists::{Names, Numbers};
use crate::pixel::options::{Brighten, Channels, Crop, Fit, Flip, Layout, Prescale, ResizeFilter};

/// The keys that make one field of a sample.
///
/// However they are written, they apply in this order: `from`, `dimensions`, the window or `at`, `turn`, `flip`,
/// `channels`, `prescale`, `brighten`, `augment`, `resize`, `crop`, `relative`, the new forms of `poses`, `subtract`,
/// `divide`, `noise`, `normalize` with `if_constant`, `clip`, `dtype`, `width` and `slots`, `choose`, `pad`, `drop`,
/// `tokenize` or `embed`, and `mask_tokens`.
///
/// A stored field of the shape `[height, width]` or `[height, width, 1, 3 or 4]`, such as depth, is a picture in any
/// recipe that gives it `turn`, `flip`, `resize`, `crop` or `layout`. It then has an axis of channels wherever that
/// recipe uses it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table of field keys, which may be empty")]
#[non_exhaustive]
pub struct FieldRecipe {
    /// The stored field to read. The default is the one with this field's own name. A list of numeric fields is
    /// flattened and joined, as floats if their dtypes differ.
    ///
    /// It also takes the groups in a GR00T dataset's `meta/modality.json`, as `state.NAME` and `action.NAME`, and
    /// `epifeed inspect` lists them. A group is a part of `observation.state` or `action`, or of the field in its
    /// `original_key`. If a stored field and a group have the same name, the field is taken.
    pub from: Option<Names>,
    /// Picks dimensions, as a list in the order wanted, or as a range `{ start, stop }` of positions that excludes
    /// `stop`. By default all are kept.
    ///
    /// It applies straight after `from`, so it counts through joined fields. From a field with several axes, such as a
    /// point cloud, it picks along the last.
    pub dimensions: Option<Dimensions>,
    /// A number or a list that every sample holds, in place of a stored field. It is float32 unless `dtype` is set.
    /// Such a field takes no window, `at`, `relative`, `noise` or `normalize`.
    pub constant: Option<Numbers>,
    /// Gives a boolean in place of a stored field: whether the step is the episode's `"first"` or its `"last"`. Such a
    /// field can take a window or `at`, and a `dtype`.
    ///
    /// `anchors.skip_still` moves an episode's first step, while `drop_first` and `drop_last` move neither end.
    pub is: Option<Boundary>,
    /// Gives each dimension's `"mean"`, `"std"` or `"rms"` over the sample's whole episode, in place of a step. It is
    /// taken after `subtract` and `divide`, and `"std"` is that of the population. Such a field takes no window, `at`,
    /// `relative`, `noise` or `normalize`.
    pub summary: Option<Summary>,
    /// The window, in steps from the anchor: a list, or a range `{ start, stop }` that excludes `stop`. It adds a time
    /// axis, even for one offset. By default a field holds the anchor's step, with no time axis.
    ///
    /// A window has at most 65,536 steps, and never reaches into another episode. `NAME_is_pad` is true at the steps
    /// that lie outside the episode, and `pad` says what they hold.
    ///
    /// With `clips`, the offsets replace the clip's own steps. They count strides from the clip's start, and may lie
    /// outside the clip.
    pub offsets: Option<Sequence<i64>>,
    /// The window in seconds from the anchor, in place of `offsets`: a list, or a range `{ start, stop }` that excludes
    /// `stop`. A range has a time for each of the dataset's steps, unless you give it a `rate` of times a second.
    ///
    /// Each time must be within 0.1 ms of a step, unless the field has `between`. In a mixture, the times are counted
    /// at each dataset's own rate, so give datasets of different rates one `rate`, or else one `length`.
    pub seconds: Option<Sequence<f64>>,
    /// What a time of `seconds` holds if it falls between two steps: the `"previous"` step, the `"nearest"` one, or a
    /// `"linear"` blend. By default such a time is an error. Anchors are always stored steps.
    ///
    /// `"linear"` is for numbers, and gives floats. It blends every dimension, even a gripper's, and turns the
    /// rotations in `poses` along the shortest arc. A blend is padding unless both of its steps lie in the episode.
    pub between: Option<Between>,
    /// Appends padding to the window until it has this many positions, and marks them in `NAME_is_pad`. With
    /// `pad = "edge"` they repeat the window's last position. By default nothing is appended.
    pub length: Option<u32>,
    /// Takes one step with no time axis, in place of a window. The default is the anchor's step. It cannot be used with
    /// `clips`.
    ///
    /// An integer is an offset from the anchor, and `pad` applies if that lies outside the episode. `"first"` and
    /// `"last"` are those steps of the episode. `{ future = [low, high] }` draws a goal. These three are padding only
    /// in a field that has no row at that step.
    ///
    /// The last step is not the final observation that some HDF5 files add, which `at = 1` reaches.
    /// `anchors.skip_still` moves an episode's first step, while `drop_first` and `drop_last` move neither end.
    pub at: Option<At>,
    /// Turns every picture by 90, 180 or 270 degrees clockwise, on top of any rotation that a video states. It suits
    /// any picture, including depth. All sizes in the recipe are those after the turn. By default nothing is turned.
    pub turn: Option<u32>,
    /// Mirrors every picture, after `turn`. `"horizontal"` exchanges left and right, and `"vertical"` top and bottom.
    /// It suits any picture, including depth. By default nothing is mirrored. For a random flip, use `augment`.
    pub flip: Option<Flip>,
    /// The order in which 8-bit colour pictures were stored. `"bgr"` exchanges red and blue, so that samples are RGB.
    /// The default is `"rgb"`.
    pub channels: Option<Channels>,
    /// Resizes 8-bit colour pictures bilinearly before `brighten` and `augment`, to `[height, width]` or to a short
    /// side of this length. With `augment`, the caches hold pictures at this size, and sizes of blur are in these
    /// pixels. By default pictures keep their stored size until `resize`.
    pub prescale: Option<Prescale>,
    /// Brightens the 8-bit colour pictures that are dark. It draws nothing, so an evaluation and a robot have it too.
    /// It is off by default.
    pub brighten: Option<Brighten>,
    /// Changes 8-bit colour pictures at random, before `resize`. Give a `preset`, or a list of `steps`, or else RDT's
    /// form. Actions and states are not changed with them. It is off by default.
    ///
    /// An evaluation and a processor leave augmentation out. They keep only a `crop` step that every training sample
    /// has, as in the preset `"groot"`, and centre it, so that things keep their scale. A `crop` with a chance below 1,
    /// or within `of`, is left out.
    ///
    /// With `augment`, `channels = "bgr"`, `prescale`, `brighten` or `fit = "square"`, a video frame becomes RGB before
    /// it is resized and not after, which changes its values by a few levels. An evaluation does the same, so it sees
    /// the pixels of a training sample that augmentation left alone.
    pub augment: Option<Augment>,
    /// The `[red, green, blue]`, from 0 to 255, of an 8-bit colour picture's margins under `fit`, of dropped pictures,
    /// and of `pad = "background"`. It is normalised like any pixel, and never augmented. The default is black.
    pub background: Option<[u8; 3]>,
    /// Resizes pictures to `[height, width]`, as `filter` and `fit` say. By default they keep their stored size, so
    /// this is needed where that varies.
    pub resize: Option<[u32; 2]>,
    /// How pictures are resized: `"bilinear"`, `"bicubic"`, `"area"` or `"nearest"`. The default is `"bilinear"`. The
    /// first two are antialiased, and `"nearest"` suits depth.
    pub filter: Option<ResizeFilter>,
    /// How a picture is fitted to a `resize` of another aspect ratio. The default is `"stretch"`.
    ///
    /// `"cover"` keeps the ratio and cuts out the middle. With `filter = "area"`, that is how `epifeed convert`
    /// resizes.
    ///
    /// `"contain"` keeps the ratio, and centres the result on `background`, or on zeros if it is no 8-bit colour
    /// picture. Sizes and offsets round down. On 8-bit RGB arrays it has exactly openpi's margins, and is within 1
    /// level of openpi's resize with Pillow.
    ///
    /// `"square"` centres an 8-bit colour picture on a square of `background` and then resizes that, as RDT does.
    pub fit: Option<Fit>,
    /// The order of a picture's axes. The default, `"hwc"`, is height, width and channels, and `"chw"` puts the
    /// channels first.
    pub layout: Option<Layout>,
    /// Cuts a box out of the picture, after `resize`. It is off by default.
    ///
    /// One box serves the field's whole window, so a crop adds no motion. Each field draws its own box, and so does
    /// each clip. An evaluation centres the box, and for `"random-resized"` takes the middle of its ranges.
    pub crop: Option<Crop>,
    /// Says which dimensions are poses, so that rotations can change their form, be made relative and be blended. By
    /// default there are none. Dimensions are counted among those that `dimensions` picked, with rotations in their
    /// stored form, and poses may not overlap.
    ///
    /// The field becomes a flat vector of floats. A rotation's new form stands where the first entry of `rotation`
    /// stood, and the other dimensions keep their order. `subtract`, `divide`, `noise`, `stats`, `slots` and `drop.to`
    /// count the dimensions of that result.
    pub poses: Option<Vec<Pose>>,
    /// Gives every step of the window relative to the anchor's step of a stored field, such as actions relative to the
    /// present state. It is off by default.
    ///
    /// Dimensions outside `poses` are subtracted, which is right for positions and for joint angles that do not wrap.
    /// List every rotation in `poses`, since a difference of angles or quaternions is not the rotation between them,
    /// and jumps by a full turn where an angle wraps. Statistics are of the relative values, so a dataset's stored ones
    /// do not serve.
    pub relative: Option<Relative>,
    /// Numbers to subtract just before `divide`, given in the same way. For example, `subtract = 1` with `divide = -1`
    /// gives `1 - x`. By default nothing is subtracted.
    pub subtract: Option<Numbers>,
    /// Divides by one number, or by one for each dimension. A shorter list is repeated if its length divides the width
    /// evenly. Whole numbers become floats. By default nothing is divided.
    pub divide: Option<Numbers>,
    /// Adds Gaussian noise to each number, after `divide` and before `normalize`. It is off by default, and in an
    /// evaluation. For pictures, use `augment`.
    pub noise: Option<Noise>,
    /// Normalises the values by their statistics, and gives float32 unless `dtype` is set. It is off by default.
    ///
    /// `"min-max"` gives `2 (x - min) / (max - min) - 1`. `"quantile"` gives `2 (x - q01) / (q99 - q01) - 1`.
    /// `"mean-std"` gives `(x - mean) / (std + 1e-8)`.
    ///
    /// A range of zero counts as 1e-8. So a constant dimension becomes -1, or 0 under `"mean-std"`, and any departure
    /// from the constant becomes huge. A spread under 1e-4 gives a warning, and `if_constant` takes care of one under
    /// 1e-6.
    pub normalize: Option<Normalize>,
    /// The source of statistics for `normalize` and `drop.to = "mean"`. The default is the recipe's `stats`, or else
    /// `"computed"`.
    ///
    /// `"computed"` ones are computed on opening, and cached until a file behind them changes. They describe the values
    /// that enter `normalize`, with nothing random. Those of uint8 pictures are on the scale of 0 to 1.
    ///
    /// `"pooled"` ones are computed, and then shared by the datasets of a mixture that say so, with one pool for each
    /// field name. The field must have as many dimensions in each before `width` and `slots`, and under
    /// `stats_per = "step"` as many steps before `length`. Nothing checks that the dimensions mean the same.
    ///
    /// `"stored"` ones are those in a LeRobot dataset's metadata. They, and those of a LeRobot `stats.json`, are joined
    /// and cut as `from` and `dimensions` do the values. They describe stored values, so they are refused with `poses`,
    /// `relative`, `subtract`, `divide`, `stats_per = "step"`, `stats_windows`, `channels = "bgr"` and `brighten`. A
    /// camera refuses stored statistics that give it no spread.
    ///
    /// A path names a file of `epifeed stats --out`, a LeRobot `stats.json`, or a file of openpi or GR00T. It is
    /// relative to the recipe's file, or for a dict to the working directory. `"FILE.json#NAME"` chooses a mixture's
    /// dataset, an entry of openpi's or an embodiment of GR00T's.
    ///
    /// A table gives literal values. For each statistic that `normalize` needs, it has one number, or one for each
    /// dimension.
    pub stats: Option<StatsSource>,
    /// What has statistics of its own. The default, `"element"`, is each element of a step. `"channel"` is each entry
    /// of the last axis, as suits point clouds. Pictures always go by channel.
    ///
    /// `"step"` is each element at each position of the window, as suits relative actions. Padding is left out by
    /// default, so some episode must reach every position. A step that `pad = "edge"` repeats is normalised for the
    /// position where it stands, and may fall outside that position's range. Positions that `length` adds use the
    /// statistics of the window's last position.
    pub stats_per: Option<StatsPer>,
    /// Computes statistics over every step of every window, and says what to do with a window that reaches outside its
    /// episode. `"padded"` counts the repeated steps, as openpi does, and needs `pad = "edge"`. `"whole"` leaves such a
    /// window out, as GR00T does.
    ///
    /// By default padding is left out, and only relative values and those with `stats_per = "step"` are counted by
    /// window.
    pub stats_windows: Option<StatsWindows>,
    /// What a dimension is normalised to, whatever its value, if its range or `std` is under 1e-6. Undoing the
    /// normalisation gives the stored constant. By default such a dimension is normalised like any other, so that a
    /// departure from the constant becomes huge.
    ///
    /// Under `"quantile"`, a dimension that moves in under 1% of the steps has no range, so this key hides those moves.
    pub if_constant: Option<f64>,
    /// Limits values to `[low, high]` after `normalize`, or after `mean` and `std`. An end of `inf` in TOML, or `None`
    /// in Python, sets no limit. The zeros of `width` and the numbers of `pad` and `drop.to` are not clipped. By
    /// default nothing is clipped.
    pub clip: Option<[Option<f64>; 2]>,
    /// With `std`, normalises a picture in place of `normalize`. Give one number, or one for each channel. For uint8
    /// pictures it is on the scale of 0 to 1, so a mean above 1 is an error. It is off by default.
    pub mean: Option<Numbers>,
    /// What a picture is divided by once `mean` has been subtracted. Give both keys, on the same scale. It is one
    /// number or one for each channel, and 0 is an error.
    pub std: Option<Numbers>,
    /// Casts to `"float16"`, `"float32"` or `"float64"`, or casts whole numbers to `"int64"`. The default is the stored
    /// type, or float32 when normalising.
    ///
    /// A uint8 picture is divided by 255 when it becomes floats, whether through this key, `normalize`, or `mean` and
    /// `std`. Other pictures keep their scale, so depth stays depth, and floats from 0 to 255 are not divided.
    pub dtype: Option<Dtype>,
    /// Flattens each step, and appends zeros until it has this many values. `NAME_mask` is true at the real ones. By
    /// default a step keeps its shape.
    pub width: Option<u32>,
    /// The place of each value within `width`. The other places hold 0, and are false in `NAME_mask`. By default the
    /// values come first, in their order.
    pub slots: Option<Vec<u32>>,
    /// Replaces task text with a random wording of it. It is off by default, and an evaluation takes the first wording.
    ///
    /// Give a table from each stored text to its groups of wordings, where a group is a text or a list. A group is
    /// drawn, and then one of its texts. So `{ lift = ["lift", ["raise", "pick up"]] }` keeps "lift" half of the time.
    /// Texts that the table lacks stay as they are. `true` takes the groups that the dataset stores.
    pub choose: Option<Choose>,
    /// What the steps outside the episode hold. The default, `"edge"`, repeats the nearest step. A number goes into the
    /// sample as it is, without being normalised, and `"zero"` is 0. `"background"` is a flat picture of the field's
    /// `background`.
    pub pad: Pad,
    /// Replaces steps at random, and marks them in `NAME_is_dropped`. It is off by default. An evaluation drops
    /// nothing, but keeps `NAME_is_dropped`, which is then false.
    ///
    /// Numbers become `drop.to`. An 8-bit colour picture becomes its `background`, and any other picture zeros. A
    /// dropped picture is not decoded for that sample. Text becomes `""`, before `tokenize` or `embed`.
    pub drop: Option<Dropout>,
    /// Turns task text into int64 token ids, and gives the attention mask as `NAME_mask`. By default text stays text.
    pub tokenize: Option<Tokenize>,
    /// Takes each text as the path of a `.pt` file that holds its embedding. The field becomes float32 of the shape
    /// `[length, width]`, and `NAME_mask` is the attention mask. A final `.` is dropped from the text, and the path is
    /// always relative to the working directory. By default text stays text.
    ///
    /// The file is one of `torch.save`, with a tensor that is bare or under the key `embeddings`. The tensor has the
    /// shape `[tokens, width]`, or has a batch axis too, of which the first entry is taken. It holds bfloat16, float16,
    /// float32 or float64. The file's pickle is parsed, and nothing in it is run.
    pub embed: Option<Embed>,
    /// Hides some of a field's whole numbers, to train a model to fill them in. A step may be one token, a row or a
    /// grid. The field becomes int64, and `NAME_labels` holds the true token in each chosen cell and -100 elsewhere. It
    /// is off by default.
    ///
    /// Each clip is masked independently. Padding is never chosen, and neither is a stored token that equals a `pad`
    /// other than 0. An evaluation has one fixed mask for each sample.
    pub mask_tokens: Option<MaskTokens>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Normalize {
    MinMax,
    MeanStd,
    Quantile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum StatsPer {
    Element,
    /// Each entry of the last axis has its own statistics, as suits point clouds and pictures.
    Channel,
    /// Each element has its own statistics at each step of the window.
    Step,
}

/// What computed statistics do with a window that reaches outside its episode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum StatsWindows {
    /// The repeated steps count, as in openpi.
    Padded,
    /// Such a window is left out, as in GR00T.
    Whole,
}

/// Takes every step of a field relative to the anchor step of another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { to = \"state\", absolute = [6] }")]
#[non_exhaustive]
pub struct Relative {
    /// The stored field or group whose stored value at the anchor is the reference, or a list of them to join. This
    /// field's `dimensions` does not apply to it.
    pub to: Names,
    /// The dimensions to leave as they are, such as a gripper. They are counted among those that `dimensions` picked,
    /// with rotations in their stored form. By default there are none.
    ///
    /// It may keep a pose's position or its rotation. It takes a rotation whole or not at all, and in the local frame
    /// the same holds for a position.
    #[serde(default)]
    pub absolute: Vec<Dimension>,
    /// The matching dimension of `to`, for each relative dimension or else for every dimension. It is needed where the
    /// two fields differ in width or order. By default each dimension is matched with the one at the same position, and
    /// it is an error if their stored names are in another order.
    pub columns: Option<Vec<Dimension>>,
    /// The axes in which poses are made relative. The default, `"world"`, gives the position `p - p_ref` and the
    /// rotation `R R_refᵀ`. `"local"` uses the reference's own axes, and gives `R_refᵀ (p - p_ref)` and `R_refᵀ R`.
    pub frame: Option<PoseFrame>,
    /// Where `to` has each pose and in which form, with one entry for each of the field's `poses`. With this, `columns`
    /// is needed only for relative dimensions outside the poses.
    ///
    /// By default `to` is taken to have each pose in the same form, at the same dimensions or at those that `columns`
    /// pairs with them.
    pub poses: Option<Vec<ReferencePose>>,
}

impl FieldRecipe {
    /// The stored fields behind the field `name`.
    pub fn sources(&self, name: &str) -> Vec<String> {
        let own = || Vec::from_iter(self.is_stored().then(|| name.to_owned()));
        self.from.as_ref().map_or_else(own, |names| names.0.clone())
    }

    /// Whether its values come from the dataset, and not from the recipe or the step's place.
    #[doc(hidden)]
    pub fn is_stored(&self) -> bool {
        self.constant.is_none() && self.is.is_none()
    }

    /// Whether it has a time axis of its own.
    #[doc(hidden)]
    pub fn has_window(&self) -> bool {
        self.offsets.is_some() || self.seconds.is_some()
    }

    #[doc(hidden)]
    pub fn has_stats_per_step(&self) -> bool {
        self.stats_per == Some(StatsPer::Step)
    }

    /// Whether it has a key that only pictures take.
    #[doc(hidden)]
    pub fn asks_for_picture(&self) -> bool {
        self.resize.is_some()
            || self.crop.is_some()
            || self.layout.is_some()
            || self.turn.is_some()
            || self.flip.is_some()
    }

    pub(crate) fn drops_to_mean(&self) -> bool {
        self.drop.as_ref().is_some_and(|drop| matches!(drop.to, Some(Substitute::Statistic(_))))
    }

    pub fn needs_stats(&self) -> bool {
        self.normalize.is_some() || self.drops_to_mean()
    }

    /// The keys that are set, as JSON. Keys added by later releases leave it as it is.
    pub fn settings(&self) -> serde_json::Value {
        let mut settings = serde_json::json!(self);
        if self.pad == Pad::default() {
            settings["pad"].take();
        }
        without_nulls(&mut settings);
        settings
    }

    /// The steps whose result statistics describe: those before `normalize` that draw nothing. The window counts only
    /// where the values or their grouping depend on it.
    pub fn before_normalizing(&self, name: &str) -> Self {
        let window_counts = self.relative.is_some() || self.has_stats_per_step() || self.stats_windows.is_some();
        let window = window_counts.then_some(self);
        Self {
            from: Some(Names(self.sources(name))),
            dimensions: self.dimensions.clone(),
            offsets: window.and_then(|field| field.offsets.clone()),
            seconds: window.and_then(|field| field.seconds.clone()),
            between: window.and_then(|field| field.between),
            at: window.and_then(|field| field.at),
            turn: self.turn,
            resize: self.resize,
            filter: self.resize.and(self.filter),
            fit: self.fit,
            channels: self.channels,
            prescale: self.prescale,
            brighten: self.brighten,
            background: self.background.filter(|_| self.fit.is_some_and(Fit::has_margins)),
            subtract: self.subtract.clone(),
            divide: self.divide.clone(),
            poses: self.poses.clone(),
            relative: self.relative.clone(),
            stats_per: self.stats_per,
            stats_windows: self.stats_windows,
            ..Self::default()
        }
    }
}
