//! Empty. Its build script has no dependencies, and so speaks before that of FFmpeg's bindings can fail.
