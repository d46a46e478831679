//! Decompressors that stop at a chunk's size. Those of zarrs go by what the stream claims.

use std::borrow::Cow;
use std::io::Read;
use std::sync::Arc;

use once_cell::race::OnceBox;
use serde_json::{Value, json};
use zarrs::metadata::Configuration;
use zarrs::metadata::v3::MetadataV3;
use zarrs::plugin::{ExtensionName, ZarrVersion};
use zarrs_codec::{
    ArrayBytesRaw, BytesRepresentation, BytesToBytesCodecTraits, Codec, CodecError, CodecMetadataOptions, CodecOptions,
    CodecRuntimePluginV2, CodecRuntimePluginV3, CodecTraits, PartialDecoderCapability, PartialEncoderCapability,
    RecommendedConcurrency,
};

const NAMES: [&str; 5] = ["epifeed.blosc", "epifeed.bz2", "epifeed.gzip", "epifeed.zlib", "epifeed.zstd"];

/// Renames the compressors in an array's metadata to ours, at any depth of shards.
pub(super) fn substitute(metadata: &mut Value) {
    static REGISTERED: OnceBox<()> = OnceBox::new();
    REGISTERED.get_or_init(|| {
        for name in NAMES {
            let codec = move || Ok(Codec::BytesToBytes(Arc::new(Bounded(name))));
            zarrs_codec::register_codec_v2(CodecRuntimePluginV2::new(move |id: &str| id == name, move |_| codec()));
            zarrs_codec::register_codec_v3(CodecRuntimePluginV3::new(move |id: &str| id == name, move |_| codec()));
        }
        Box::new(())
    });
    match metadata {
        Value::Array(items) => items.iter_mut().for_each(substitute),
        Value::Object(table) => {
            for (key, value) in table {
                let own = format!("epifeed.{}", value.as_str().unwrap_or_default().trim_start_matches("numcodecs."));
                match key.as_str() {
                    "id" | "name" if NAMES.contains(&own.as_str()) => *value = own.into(),
                    "compressor" | "filters" | "codecs" | "configuration" => substitute(value),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

#[derive(Debug)]
struct Bounded(&'static str);

impl ExtensionName for Bounded {
    fn name(&self, _: ZarrVersion) -> Option<Cow<'static, str>> {
        Some(self.0.into())
    }
}

impl CodecTraits for Bounded {
    fn as_any(&self) -> &dyn std::any::Any {
        self
    }

    fn configuration(&self, _: ZarrVersion, _: &CodecMetadataOptions) -> Option<Configuration> {
        Some(Configuration::default())
    }

    fn partial_decoder_capability(&self) -> PartialDecoderCapability {
        PartialDecoderCapability { partial_read: false, partial_decode: false }
    }

    fn partial_encoder_capability(&self) -> PartialEncoderCapability {
        PartialEncoderCapability { partial_encode: false }
    }
}

/// The most that any compressor makes of so many bytes.
pub(super) fn packed_bound(bytes: u64) -> u64 {
    bytes.saturating_mul(2).saturating_add(1 << 20)
}

impl BytesToBytesCodecTraits for Bounded {
    fn into_dyn(self: Arc<Self>) -> Arc<dyn BytesToBytesCodecTraits> {
        self
    }

    fn recommended_concurrency(&self, _: &BytesRepresentation) -> Result<RecommendedConcurrency, CodecError> {
        Ok(RecommendedConcurrency::new_maximum(1))
    }

    fn encoded_representation(&self, decoded: &BytesRepresentation) -> BytesRepresentation {
        decoded
            .size()
            .map_or(BytesRepresentation::UnboundedSize, |size| BytesRepresentation::BoundedSize(packed_bound(size)))
    }

    fn encode<'a>(&self, _: ArrayBytesRaw<'a>, _: &CodecOptions) -> Result<ArrayBytesRaw<'a>, CodecError> {
        Err("this codec only decodes".into())
    }

    fn decode<'a>(
        &self,
        stored: ArrayBytesRaw<'a>,
        decoded: &BytesRepresentation,
        options: &CodecOptions,
    ) -> Result<ArrayBytesRaw<'a>, CodecError> {
        let most = decoded.size().unwrap_or(u64::MAX).min(super::array::MAX_CHUNK_BYTES) as usize;
        let mut out = Vec::new();
        match self.0 {
            "epifeed.zstd" => out = zstd::bulk::decompress(&stored, most)?,
            "epifeed.bz2" => drop(bzip2::read::BzDecoder::new(&*stored).take(most as u64 + 1).read_to_end(&mut out)?),
            "epifeed.blosc" => {
                let [_, _, _, _, a, b, c, d, ..] = *stored else { return Err("it has no Blosc header".into()) };
                if u32::from_le_bytes([a, b, c, d]) as usize > most {
                    return Err("it claims more bytes than a chunk has".into());
                }
                // The stream's header holds all the settings that decoding needs.
                let settings = json!({"cname": "lz4", "clevel": 1, "shuffle": "noshuffle", "blocksize": 0});
                let blosc: MetadataV3 = serde_json::from_value(json!({"name": "blosc", "configuration": settings}))
                    .expect("it is well formed");
                let Ok(Codec::BytesToBytes(blosc)) = Codec::from_metadata(&blosc) else {
                    unreachable!("Blosc is built in")
                };
                return blosc.decode(stored, decoded, options);
            }
            name => {
                out = vec![0; most];
                let mut inflater = libdeflater::Decompressor::new();
                let length = if name == "epifeed.gzip" {
                    inflater.gzip_decompress(&stored, &mut out)
                } else {
                    inflater.zlib_decompress(&stored, &mut out)
                };
                out.truncate(length.map_err(|error| CodecError::Other(error.to_string()))?);
            }
        }
        Ok(out.into())
    }
}
