//! Which frames an episode owns, and which of them each row gets.

use std::ops::Range;

use epifeed_core::Field;

use super::LeRobot;
use super::camera::Camera;
use super::episodes::Stretch;
use super::features::Storage;
use super::info::setting;
use crate::codecs::video::Index;
use crate::formats::cameras::{Cameras, Timeline};
use crate::runtime::{Context, Severity};
use crate::storage::Location;
use crate::{Error, Result};

/// How far a row's time may lie from its frame's, as in LeRobot.
const TOLERANCE_SECONDS: f64 = 1e-4;
/// With fewer frames a keyframe, too many shifts land on one by chance.
const LEAST_TELLING_INTERVAL: usize = 5;
const MEND: &str = "mend the episode's entry in the metadata or restore the video, or leave the episode out";

/// Times are stored as float32, whose steps outgrow the tolerance in long episodes.
fn tolerance(seconds: f64) -> f64 {
    TOLERANCE_SECONDS + seconds.abs() * f64::from(f32::EPSILON)
}

/// The boundary between frames that is nearest to a time: a frame's start, or the last one's end.
fn boundary(index: &Index, seconds: f64, fps: f64) -> u32 {
    let after = index.first_frame_from(seconds);
    let count = index.frame_count();
    let start = |frame: u32| if frame < count { index.seconds(frame) } else { index.seconds(count - 1) + 1.0 / fps };
    if after > 0 && seconds - start(after - 1) < start(after) - seconds { after - 1 } else { after }
}

impl LeRobot {
    fn camera(&self, field: usize) -> &Camera {
        let Storage::Video(camera) = &self.storage[field] else { unreachable!("only cameras have videos") };
        camera
    }

    fn stretch(&self, field: usize, episode: usize) -> Result<Stretch> {
        let declared = &self.declared[episode];
        declared.videos[self.camera(field).key].ok_or_else(|| {
            let cause = format!("the file number or a time of its video {:?} is null", self.catalog.fields[field].name);
            Error::data(&*declared.listing, cause, MEND).in_episode(declared.number)
        })
    }

    /// The frames that belong to an episode and to no other.
    ///
    /// A shared video's frames are known only from the metadata's times. So frames that have shifted without changing
    /// the file's length go unnoticed. So do added frames that leave every boundary on a keyframe, though `check` then
    /// notes the length.
    fn owned(&self, field: usize, episode: usize, index: &Index, context: &Context) -> Result<Range<u32>> {
        let Some(file) = self.stretch(field, episode)?.slot.file else { return Ok(0..index.frame_count()) };
        let camera = self.camera(field);
        let is_timed =
            |&other: &usize| self.declared[other].videos[camera.key].is_some_and(|own| own.seconds.is_some());
        if !camera.claims[&file].iter().all(is_timed) {
            return self.owned_by_length(&camera.claims[&file], episode, index);
        }
        let fps = self.info.fps;
        let claims = camera.claims[&file]
            .iter()
            .filter_map(|&other| Some((other, self.declared[other].videos[camera.key]?.seconds?)));
        let mut claims: Vec<(usize, [f64; 2])> = claims.collect();
        claims.sort_by(|a, b| a.1[0].total_cmp(&b.1[0]));
        let ours = claims.iter().position(|claim| claim.0 == episode).expect("it claims its own file");
        let rows =
            |claims: &[(usize, [f64; 2])]| claims.iter().map(|claim| self.catalog.episodes[claim.0].steps).sum::<u64>();

        // If the claims follow one another and the file has a frame for each row, no clock is needed.
        let tiled = claims.iter().try_fold(0, |start: u64, &(other, [from, to])| {
            let end = start + self.catalog.episodes[other].steps;
            ((from * fps).round() == start as f64 && (to * fps).round() == end as f64).then_some(end)
        });
        if tiled == Some(index.frame_count().into()) {
            return Ok(rows(&claims[..ours]) as u32..rows(&claims[..=ours]) as u32);
        }

        let frames = |[from, to]: [f64; 2]| boundary(index, from, fps)..boundary(index, to, fps);
        let owned = frames(claims[ours].1);
        let overlaps = |theirs: Range<u32>| theirs.start.max(owned.start) < theirs.end.min(owned.end);
        if let Some((other, _)) = claims.iter().find(|(other, seconds)| *other != episode && overlaps(frames(*seconds)))
        {
            let cause = format!("episode {} claims some of its frames, {owned:?}, too", self.episodes.number(*other));
            return Err(Error::data(index.location(), cause, MEND));
        }
        // Frames too few or too many, or a late start, may have moved episodes. Each was encoded alone and
        // so began with a keyframe, which shows how far the claims hold if keyframes are otherwise rare.
        let end = index.seconds(index.frame_count() - 1) + 1.0 / fps;
        let claimed = claims[claims.len() - 1].1[1];
        let is_seam = |frame: u32| frame == index.frame_count() || index.is_keyframe(frame);
        let holds = |&(_, seconds): &(usize, [f64; 2])| is_seam(frames(seconds).start) && is_seam(frames(seconds).end);
        let short = claimed - end > 0.5 / fps;
        let long = end - claimed > 0.5 / fps;
        let moved = (short || long || index.seconds(0) > 0.5 / fps) && !claims[..=ours].iter().all(holds);
        if moved || (short && index.mean_interval() < LEAST_TELLING_INTERVAL) {
            let cause = format!(
                "the video runs from {:.3} to {end:.3} s where its episodes claim up to {claimed:.3} s, so their frames cannot be told apart",
                index.seconds(0)
            );
            return Err(Error::data(index.location(), cause, MEND));
        }
        if long {
            let cause = format!("the video runs to {end:.3} s, but its episodes claim only up to {claimed:.3} s");
            let oddity = Error::data(index.location(), cause, "unless later episodes were deleted, look at the frames");
            context.record(Severity::Note, oddity);
        }
        Ok(owned)
    }

    /// Without times, the episodes `sharing` a file must fill it with a frame a row, in the order of their numbers.
    fn owned_by_length(&self, sharing: &[usize], episode: usize, index: &Index) -> Result<Range<u32>> {
        let steps = |other: &usize| self.catalog.episodes[*other].steps;
        let rows: u64 = sharing.iter().map(steps).sum();
        let frames = index.frame_count();
        let starts = sharing.iter().filter_map(|&other| Some(self.declared[other].rows.as_ref()?.start));
        let doubt = if rows != u64::from(frames) {
            format!("the video has {frames} frames for the {rows} rows of its episodes")
        } else if !starts.is_sorted() {
            "the rows of the video's episodes are not in the order of their numbers".to_owned()
        } else {
            let start: u64 = sharing.iter().filter(|&&other| other < episode).map(steps).sum();
            return Ok(start as u32..(start + steps(&episode)) as u32);
        };
        let cause = format!("{doubt}, and the list of episodes has no times to tell their frames apart");
        Err(Error::data(index.location(), cause, "add each camera's from_timestamp and to_timestamp to that list"))
    }

    fn compare_codec(&self, field: usize, index: &Index, context: &Context) {
        let name = &self.catalog.fields[field].name;
        let Some(stated) = setting(&self.info.features[name], "codec").as_str() else { return };
        let spellings: &[&str] = match index.codec_name() {
            "h264" => &["264", "avc"],
            "hevc" => &["hevc", "265", "hvc", "hev1"],
            "av1" => &["av1", "av01", "rav1e"],
            "mpeg4" => &["mpeg4", "mp4v"],
            other => &[other],
        };
        if !spellings.iter().any(|spelling| stated.to_lowercase().contains(spelling)) {
            let cause = format!("{name:?} is declared as {stated}, but its video is {}", index.codec_name());
            context.warn(
                Severity::Note,
                &format!("codec {name}"),
                Error::data(self.info.location(), cause, "epifeed goes by the video"),
            );
        }
    }
}

impl Timeline for LeRobot {
    fn cameras(&self) -> &Cameras {
        &self.cameras
    }

    fn video(&self, field: usize, episode: usize) -> Result<Location> {
        self.info.video_path(self.stretch(field, episode)?.slot, &self.catalog.fields[field].name)
    }

    fn first_sharing_video(&self, field: usize, episode: usize) -> usize {
        let file = self.stretch(field, episode).ok().and_then(|stretch| stretch.slot.file);
        file.map_or(episode, |file| self.camera(field).claims[&file][0])
    }

    /// With a frame a row, row k gets frame k. With more frames, each row gets the one at its `timestamp`, and times
    /// count from the first frame if the episode's own video starts after its first row. Fewer frames are an error.
    fn frames(&self, field: usize, episode: usize, index: &Index, context: &Context) -> Result<Vec<u32>> {
        self.compare_codec(field, index, context);
        self.require_own_rows(episode, context)?;
        let owned = self.owned(field, episode, index, context)?;
        let steps = self.catalog.episodes[episode].steps;
        let name = &self.catalog.fields[field].name;
        let stretch = self.stretch(field, episode)?;
        let has_own_file = stretch.slot.file.is_none();
        let mut origin = match stretch.seconds {
            Some([from, _]) => from,
            None if has_own_file || owned.is_empty() => 0.0,
            None => index.seconds(owned.start),
        };
        let times = self.times(episode, context)?;
        let table = self.tables.location(episode)?;
        let frame_indices = self.whole_numbers(Field::FRAME_INDEX, episode, context)?;
        if frame_indices.is_some_and(|indices| !indices.is_sorted_by(|a, b| a < b)) {
            return Err(Error::data(
                table,
                "its rows are not in the order of frame_index",
                "sort the table, or leave the episode out",
            ));
        }

        if owned.len() as u64 == steps {
            let gaps =
                times.iter().flatten().zip(owned.clone()).map(|(time, frame)| origin + time - index.seconds(frame));
            if let Some((row, gap)) = gaps.enumerate().find(|(_, gap)| gap.is_nan() || gap.abs() * self.info.fps > 0.5)
            {
                let way = if gap > 0.0 { "late" } else { "early" };
                let cause =
                    format!("the table's clock is {:.3} s {way} against that of {name:?} at row {row}", gap.abs());
                let remedy =
                    "there is one frame a row, so epifeed gives row k frame k; mend `timestamp` for other readers";
                let oddity = self.episodes.blame(episode)(Error::data(table, cause, remedy));
                context.warn(Severity::Fault, &format!("clock {name}"), oddity);
            }
            return Ok(owned.collect());
        }

        let counts = format!("the video has {} frames for its {steps} rows", owned.len());
        let times =
            times.filter(|_| owned.len() as u64 > steps).ok_or_else(|| Error::data(index.location(), &counts, MEND))?;
        // A piece that was cut by stream copy starts late by the decoder's delay.
        if has_own_file && times.first().is_some_and(|&time| index.seconds(0) - time > tolerance(time)) {
            origin = index.seconds(0);
        }
        let frames = times.iter().enumerate().map(|(row, time)| {
            let frame = boundary(index, origin + time, self.info.fps);
            let matches = owned.contains(&frame) && (index.seconds(frame) - origin - time).abs() <= tolerance(*time);
            matches.then_some(frame).ok_or_else(|| {
                Error::data(index.location(), format!("{counts}, and none at row {row}'s time of {time:.4} s"), MEND)
            })
        });
        let frames = frames.collect::<Result<_>>()?;
        let oddity = if has_own_file {
            // Such a cut keeps the frames back to the keyframe before it.
            let cause = format!(
                "{counts}, and if {name:?} was cut from a longer video between keyframes, that may have shifted \
                 every row to an earlier frame, which the metadata cannot tell"
            );
            let remedy = "each row gets the frame at its timestamp, so compare the first frames with their rows";
            Error::data(index.location(), cause, remedy)
        } else {
            Error::data(index.location(), counts, "each row gets the frame at its timestamp")
        };
        context.warn(Severity::Note, &format!("extra frames {name}"), self.episodes.blame(episode)(oddity));
        Ok(frames)
    }
}
