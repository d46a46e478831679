use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-env-changed=PKG_CONFIG_PATH");
    let mut ask = Command::new(env::var_os("PKG_CONFIG").unwrap_or("pkg-config".into()));
    let found = ask.args(["--exists", "libavformat >= 59.27", "libavcodec", "libavutil"]).status();
    if !found.is_ok_and(|status| status.success()) && env::var_os("FFMPEG_DIR").is_none() {
        println!(
            "cargo::error=FFmpeg 5.1 or later was not found. On Debian or Ubuntu, install pkg-config, libavcodec-dev, \
             libavformat-dev and libavutil-dev; from conda-forge, pkg-config and ffmpeg"
        );
    }
}
