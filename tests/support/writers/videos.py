"""Videos written by the `ffmpeg` command, whose frames show their own numbers."""

import shlex
import subprocess

import av
import numpy as np

SIDE = 64
CELL = 16
BITS = 12
H264 = "-c:v libx264 -pix_fmt yuv420p -crf 16 -g 12 -bf 3 -b_strategy 0 -sc_threshold 0"
LOSSLESS = "-c:v ffv1"


def ffmpeg(*arguments, given=b""):
    """Texts are split into words, and paths are not."""
    words = [word for part in arguments for word in (shlex.split(part) if isinstance(part, str) else [str(part)])]
    done = subprocess.run(["ffmpeg", "-v", "error", "-y", *words], input=given, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def numbered_frames(numbers):
    """Twelve squares spell the number in binary. A moving strip below them makes each frame lean on others."""
    numbers = np.asarray(numbers)
    bits = (numbers[:, None] >> np.arange(BITS) & 1).reshape(-1, 3, 4)
    frames = np.empty((len(numbers), SIDE, SIDE, 3), np.uint8)
    frames[:, : 3 * CELL] = (40 + 170 * bits).repeat(CELL, 1).repeat(CELL, 2)[..., None]
    phase = (np.arange(SIDE) + 2 * numbers[:, None])[:, None, :, None] / 6 + np.arange(3)
    frames[:, 3 * CELL :] = 128 + 70 * np.sin(phase)
    return frames


def numbers_shown(pictures):
    """Reads the numbers back, from pictures of any size and with any leading axes."""
    height, width = pictures.shape[-3:-1]
    rows = (2 * np.arange(3) + 1) * height // 8
    columns = (2 * np.arange(4) + 1) * width // 8
    bits = pictures[..., rows[:, None], columns, 1] > 125
    return bits.reshape(*bits.shape[:-2], BITS) @ (1 << np.arange(BITS))


def write_raw(path, raw, pixel_format, height, width, options, fps=30, tags=""):
    """`tags` describe the input, so that ffmpeg passes them on and converts nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    source = f"-f rawvideo -pix_fmt {pixel_format} -s {width}x{height} -r {fps} {tags} -i -"
    ffmpeg(source, "-threads 1", options, path, given=raw)
    return path


def write_video(path, frames, options=H264, fps=30):
    return write_raw(path, frames.tobytes(), "rgb24", *frames.shape[1:3], options, fps)


def write_numbered(path, numbers, options=H264, fps=30):
    return write_video(path, numbered_frames(numbers), options, fps)


def write_timed(path, milliseconds, first_number=0):
    """H.264 with B-frames, each frame shown at the given time."""
    times = "+".join(f"eq(N,{frame})*{time}" for frame, time in enumerate(milliseconds))
    timing = f"""-vf "settb=1/1000,setpts='{times}'" -fps_mode passthrough -enc_time_base 1/1000"""
    return write_numbered(path, first_number + np.arange(len(milliseconds)), f"{timing} {H264}")


def write_folder(folder, lengths):
    """Step k of episode e shows 100 e + k."""
    for episode, length in enumerate(lengths):
        write_numbered(folder / f"{episode:03}.mp4", 100 * episode + np.arange(length))
    return folder


def state_turns(source, path, turns):
    """Copies an MP4 of H.264 or HEVC, and puts a display orientation message into some of its packets.

    `turns` maps a packet's number to its anticlockwise degrees and its flip: "", "hflip" or "vflip".
    """
    with av.open(source) as plain, av.open(path, "w") as out:
        stream = out.add_stream_from_template(plain.streams.video[0])
        # The unit's header, and the bits that say that the turn persists and that end the message.
        header, ending = (b"\x4e\x01", 0b11000) if plain.streams.video[0].name == "hevc" else (b"\x06", 0b01001)
        for number, packet in enumerate(packet for packet in plain.demux(video=0) if packet.size):
            content = bytes(packet)
            if number in turns:
                degrees, flip = turns[number]
                bits = (flip == "hflip") << 22 | (flip == "vflip") << 21 | (degrees * 2**16 // 360) << 5 | ending
                unit = header + b"\x2f\x03" + bits.to_bytes(3, "big") + b"\x80"
                content = len(unit).to_bytes(4, "big") + unit + content
            copy = av.Packet(content)
            for name in ["pts", "dts", "duration", "time_base", "is_keyframe"]:
                setattr(copy, name, getattr(packet, name))
            copy.stream = stream
            out.mux(copy)
    return path


def played(path):
    """The frames as ffmpeg shows them when it plays the file from its start."""
    raw = ffmpeg("-i", path, "-fps_mode passthrough -f rawvideo -pix_fmt rgb24 -")
    return np.frombuffer(raw, np.uint8).reshape(-1, SIDE, SIDE, 3)


def packet_places(path):
    """Each packet's position and size, in decoding order."""
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]
