//! A key that would do nothing is a mistake worth hearing about.

use super::joined::JoinedFields;
use crate::catalog::FieldKind;
use crate::dtype::Dtype;
use crate::error::{Result, require};
use crate::pixel::options::Fit;
use crate::recipe::{Between, FieldRecipe, Pad, StatsPer, StatsWindows};

pub(super) fn refuse_unused_keys(recipe: &FieldRecipe, stored: &JoinedFields) -> Result<()> {
    let first = stored.first();
    let picture = first.kind == FieldKind::Picture;
    let numeric = stored.is_numeric() && recipe.is.is_none();
    let text = first.dtype == Dtype::Text;
    let colour = picture && first.dtype == Dtype::Uint8 && first.shape.last() == Some(&3);
    let labels = matches!(first.kind, FieldKind::Labels(_));
    let resizes = recipe.resize.is_some();
    let normalizes = recipe.normalize.is_some();
    let is_stepwise = recipe.constant.is_none() && recipe.summary.is_none();
    let shows_background =
        recipe.drop.is_some() || recipe.pad == Pad::Background || recipe.fit.is_some_and(Fit::has_margins);
    let has_window = recipe.has_window();
    let is_vector = numeric && recipe.is_stored();
    let per_step = recipe.has_stats_per_step();
    let [pictures, colours, vectors, numbers, texts] = [
        "pictures, of shape [height, width] or [height, width, 1, 3 or 4]",
        "8-bit colour pictures",
        "vectors",
        "numbers",
        "task text",
    ]
    .map(|kind| format!("{kind}, and {:?} is {} of shape {:?}", first.name, first.dtype, first.shape));
    let stepwise = "fields without `constant` or `summary`";
    let windows = "fields with `offsets` or `seconds`";
    let rules: &[(&str, bool, bool, &str)] = &[
        ("resize", resizes, picture, &pictures),
        ("turn", recipe.turn.is_some(), picture, &pictures),
        ("flip", recipe.flip.is_some(), picture, &pictures),
        ("layout", recipe.layout.is_some(), picture, &pictures),
        ("crop", recipe.crop.is_some(), picture, &pictures),
        ("mean", recipe.mean.is_some(), picture && !normalizes, "pictures without `normalize`"),
        ("std", recipe.std.is_some(), picture && !normalizes, "pictures without `normalize`"),
        ("filter", recipe.filter.is_some(), resizes || recipe.crop.is_some(), "fields with `resize` or `crop`"),
        ("fit", recipe.fit == Some(Fit::Square), colour, &colours),
        ("fit", recipe.fit.is_some_and(|fit| fit != Fit::Square), resizes, "fields with `resize`"),
        ("channels", recipe.channels.is_some(), colour, &colours),
        ("prescale", recipe.prescale.is_some(), colour, &colours),
        ("brighten", recipe.brighten.is_some(), colour, &colours),
        ("augment", recipe.augment.is_some(), colour, &colours),
        ("background", recipe.background.is_some(), colour, &colours),
        (
            "background",
            recipe.background.is_some(),
            shows_background,
            "fields that drop, or pad with it, or fit a square or contain the picture",
        ),
        ("pad", recipe.pad == Pad::Background, colour, &colours),
        ("relative", recipe.relative.is_some(), numeric, &vectors),
        ("relative", recipe.relative.is_some(), is_stepwise, stepwise),
        ("offsets", has_window, is_stepwise, stepwise),
        ("at", recipe.at.is_some(), is_stepwise, stepwise),
        ("at", recipe.at.is_some(), !has_window, "fields without `offsets` or `seconds`"),
        ("length", recipe.length.is_some(), has_window, windows),
        ("between", recipe.between.is_some(), recipe.seconds.is_some(), "fields with `seconds`"),
        ("between = \"linear\"", recipe.between == Some(Between::Linear), numeric, &vectors),
        ("dimensions", recipe.dimensions.is_some(), is_vector, &vectors),
        ("poses", recipe.poses.is_some(), is_vector, &vectors),
        (
            "is",
            recipe.is.is_some(),
            recipe.from.is_none() && recipe.constant.is_none() && !normalizes,
            "fields without `from`, `constant` or `normalize`",
        ),
        ("normalize", normalizes, is_stepwise, stepwise),
        (
            "clip",
            recipe.clip.is_some(),
            normalizes || recipe.mean.is_some(),
            "fields with `normalize`, or `mean` and `std`",
        ),
        ("if_constant", recipe.if_constant.is_some(), normalizes, "fields with `normalize`"),
        ("stats_per = \"step\"", per_step, numeric, &vectors),
        ("stats_per = \"step\"", per_step, has_window, windows),
        ("stats_windows", recipe.stats_windows.is_some(), numeric, &vectors),
        ("stats_windows", recipe.stats_windows.is_some(), has_window, windows),
        (
            "stats_windows = \"padded\"",
            recipe.stats_windows == Some(StatsWindows::Padded),
            recipe.pad == Pad::Edge,
            "fields with pad = \"edge\"",
        ),
        ("drop.to = \"mean\"", recipe.drops_to_mean(), !per_step, "fields with one mean for all steps"),
        ("noise", recipe.noise.is_some(), is_stepwise, stepwise),
        ("drop.to = \"mean\"", recipe.drops_to_mean(), is_stepwise, stepwise),
        (
            "constant",
            recipe.constant.is_some(),
            recipe.from.is_none() && recipe.summary.is_none(),
            "fields without `from` or `summary`",
        ),
        ("summary", recipe.summary.is_some(), numeric, &vectors),
        ("subtract", recipe.subtract.is_some(), numeric, &vectors),
        ("divide", recipe.divide.is_some(), numeric, &vectors),
        ("noise", recipe.noise.is_some(), numeric, &vectors),
        ("width", recipe.width.is_some(), numeric, &vectors),
        ("slots", recipe.slots.is_some(), recipe.width.is_some(), "fields with `width`"),
        ("drop.to", recipe.drop.as_ref().is_some_and(|drop| drop.to.is_some()), numeric, &vectors),
        ("mask_tokens", recipe.mask_tokens.is_some(), numeric, &vectors),
        ("choose", recipe.choose.is_some(), labels, &texts),
        ("tokenize", recipe.tokenize.is_some(), labels, &texts),
        (
            "embed",
            recipe.embed.is_some(),
            text && !has_window && recipe.tokenize.is_none(),
            "text without a window or `tokenize`",
        ),
        ("normalize", normalizes, !text, &numbers),
        ("dtype", recipe.dtype.is_some(), !text, &numbers),
        ("stats", recipe.stats.is_some(), recipe.needs_stats(), "fields with `normalize`, or that drop to the mean"),
    ];
    for &(key, given, applies, scope) in rules {
        require!(!given || applies, "{key}: this applies only to {scope}");
    }
    require!(
        !picture || recipe.stats_per != Some(StatsPer::Element),
        "stats_per: pictures have statistics per channel"
    );
    Ok(())
}
