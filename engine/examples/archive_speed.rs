//! Times writing and reading a 1 GiB archive against the safetensors crate plus one checksum pass.
//!
//! `cargo run --release --example archive_speed`

use std::error::Error;
use std::fs;
use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use tensorproof_engine::archive::{Archive, map_file};
use tensorproof_ir::Tensor;
use twox_hash::XxHash3_64;

const TENSORS: u32 = 64;
const ELEMENTS: u32 = 1 << 22;
const ROUNDS: usize = 5;

type Outcome = Result<(), Box<dyn Error>>;

fn write_safetensors(path: &Path, tensors: &[(String, Tensor)]) -> Outcome {
    let mut views = Vec::new();
    for (name, tensor) in tensors {
        black_box(XxHash3_64::oneshot(tensor.bytes()));
        views.push((name, TensorView::new(Dtype::U32, tensor.shape().into(), tensor.bytes())?));
    }
    Ok(safetensors::serialize_to_file(views, None, path)?)
}

fn map_safetensors(path: &Path) -> Outcome {
    // SAFETY: the file is in a private folder, and nothing writes to it meanwhile.
    let bytes = unsafe { map_file(path)? };
    for (_, view) in SafeTensors::deserialize(&bytes)?.iter() {
        black_box(XxHash3_64::oneshot(view.data()));
    }
    Ok(())
}

fn map_archive(path: &Path) -> Outcome {
    // SAFETY: as for `map_safetensors`.
    Ok(Archive::from_bytes(unsafe { map_file(path)? })?.to_tensors().map(drop)?)
}

fn main() -> Outcome {
    let tensor = |seed: u32| Tensor::vector((0..ELEMENTS).map(|i| i ^ seed).collect::<Vec<_>>());
    let tensors: Vec<_> = (0..TENSORS).map(|seed| (format!("t{seed}"), tensor(seed))).collect();
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("tensors");
    let steps: [(&str, &dyn Fn() -> Outcome); 5] = [
        ("write archive", &|| Ok(Archive::from_tensors(&tensors)?.save(&path)?)),
        ("read archive", &|| Ok(Archive::open(&path)?.to_tensors().map(drop)?)),
        ("map archive", &|| map_archive(&path)),
        ("write safetensors", &|| write_safetensors(&path, &tensors)),
        ("map safetensors", &|| map_safetensors(&path)),
    ];
    let mut best = [f64::INFINITY; 5];
    for _ in 0..ROUNDS {
        for ((name, step), best) in steps.iter().zip(&mut best) {
            let start = Instant::now();
            step()?;
            *best = best.min(start.elapsed().as_secs_f64());
            if name.starts_with("map") {
                fs::remove_file(&path)?;
            }
        }
    }
    for ((name, _), seconds) in steps.iter().zip(best) {
        println!("{name:18}{:5.0} ms", seconds * 1e3);
    }
    Ok(())
}
