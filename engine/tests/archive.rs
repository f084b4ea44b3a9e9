//! The archive: PopART's serialisation cases, every kind of blob, and damage.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use rstest::rstest;
use tensorproof_engine::archive::{ALIGNMENT, Archive, Blob, Content, Writer};
use tensorproof_ir::{DType, ErrorKind, GraphBuilder, Model, Op, Tensor, TensorType, file};

fn counting(dtype: DType, shape: &[usize]) -> Tensor {
    let ty = TensorType::new(dtype, shape).unwrap();
    Tensor::from_bits(ty.clone(), 0..ty.count() as u64).unwrap()
}

fn encode(blobs: &[Blob]) -> Vec<u8> {
    Archive { blobs: blobs.into() }.write_to(Vec::new()).unwrap()
}

/// Sends a blob through a stream and reads it back.
fn round_trip(blob: Blob) -> Blob {
    let [read] = Archive::from_stream(&encode(&[blob])[..]).unwrap().blobs.try_into().unwrap();
    read
}

fn sample_model() -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [2]);
    let w = graph.named_constant("w", Tensor::vector([1.5f32, -2.0]));
    let y = graph.node(Op::Mul, [x, w]).output_named("y");
    graph.output(&y);
    graph.finish(21).unwrap()
}

/// One blob of each kind, and a scaled tensor.
fn sample() -> Archive {
    let options = [("author".into(), "Zoë".into())].into();
    let mut archive = Archive::from_model(&sample_model(), options).unwrap();
    let feed = Content::Feed { ty: TensorType::new(DType::F32, [2]).unwrap(), batches: 3 };
    archive.blobs.extend([
        Blob::scaled_tensor("codes", &counting(DType::F143, &[2, 3]), -4).unwrap(),
        Blob::new("x", feed, counting(DType::F32, &[6]).bytes().clone()).unwrap(),
        Blob::new("state", Content::Opaque { graph: Some("main".into()) }, &b"\0\xff"[..]).unwrap(),
    ]);
    archive
}

#[rstest]
#[case("BOOL", DType::Bool)]
#[case("UINT8", DType::U8)]
#[case("INT8", DType::I8)]
#[case("UINT16", DType::U16)]
#[case("INT16", DType::I16)]
#[case("INT32", DType::I32)]
#[case("UINT32", DType::U32)]
#[case("INT64", DType::I64)]
#[case("UINT64", DType::U64)]
#[case("FLOAT16", DType::F16)]
#[case("FLOAT", DType::F32)]
#[case("DOUBLE", DType::F64)]
#[case("FLOAT8_143", DType::F143)]
#[case("FLOAT8_152", DType::F152)]
fn each_popart_type_is_stored_as_its_counterpart(#[case] popart: &str, #[case] dtype: DType) {
    let tensor = counting(TensorType::parse(popart, "()").unwrap().dtype(), &[]);
    assert_eq!(round_trip(Blob::tensor("t", &tensor).unwrap()).to_tensor().unwrap().dtype(), dtype);
}

#[rstest]
#[case("BOOL", "()", &[], 1)]
#[case("UINT64", "(64, 8, 8)", &[64, 8, 8], 32_768)]
#[case("DOUBLE", "(16, 4, 256, 256)", &[16, 4, 256, 256], 33_554_432)]
#[case("FLOAT16", "(16384)", &[16384], 32_768)]
#[case("DOUBLE", "(16, 4)", &[16, 4], 512)]
fn a_description_keeps_its_shape_and_size(
    #[case] dtype: &str,
    #[case] text: &str,
    #[case] shape: &[usize],
    #[case] size: usize,
) {
    let content = Content::Tensor { ty: TensorType::parse(dtype, text).unwrap(), log2_scale: 0 };
    let read = round_trip(Blob::new("t", content, vec![0; size]).unwrap()).to_tensor().unwrap();
    assert_eq!((read.dtype(), read.shape()), (dtype.parse().unwrap(), shape));
    assert_eq!(read.ty().byte_len(), size);
}

#[rstest]
fn a_tensor_keeps_its_name_type_bytes_and_scale(
    #[values(DType::U16, DType::F143, DType::F152)] dtype: DType,
    #[values(-4, -1, 0, 1, 4)] scale: i8,
) {
    let tensor = counting(dtype, &[4, 128, 16, 16]);
    let blob = Blob::scaled_tensor("tensor", &tensor, scale);
    if dtype == DType::U16 && scale != 0 {
        return assert!(blob.unwrap_err().to_string().contains("only float8 has a scale"));
    }
    let read = round_trip(blob.unwrap());
    assert_eq!(read.name(), "tensor");
    assert_eq!(read.to_tensor().is_ok(), scale == 0, "a scale must not be dropped");
    assert_eq!(read.to_scaled_tensor().unwrap(), (tensor, scale));
}

#[rstest]
fn a_tensor_without_data_or_with_another_description_is_refused(
    #[values(DType::U16, DType::F143, DType::F152)] dtype: DType,
) {
    let tensor = counting(dtype, &[4, 128, 16, 16]);
    let content = |ty: &TensorType| Content::Tensor { ty: ty.clone(), log2_scale: 0 };
    let no_data = Blob::new("tensor", content(tensor.ty()), Vec::new()).unwrap_err();
    assert!(no_data.to_string().contains("tensor 'tensor' has 0 bytes"), "{no_data}");
    let blank = TensorType::parse("BOOL", "()").unwrap();
    let mismatch = Blob::new("tensor", content(&blank), tensor.bytes().clone()).unwrap_err();
    assert!(mismatch.to_string().ends_with("bool[] takes 1"), "{mismatch}");
}

#[test]
fn opened_tensors_of_every_type_are_aligned_views() {
    let shapes: [&[usize]; 3] = [&[], &[0, 2], &[3, 5]];
    let named = |dtype, shape| (format!("{dtype}{shape:?}"), counting(dtype, shape));
    let tensors: Vec<_> = DType::ALL.iter().flat_map(|&d| shapes.map(|s| named(d, s))).collect();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("all.tpa");
    Archive::from_tensors(&tensors).unwrap().save(&path).unwrap();

    let archive = Archive::open(&path).unwrap();
    assert_eq!(archive.to_tensors().unwrap(), tensors);
    for blob in archive.tensors().filter(|blob| !blob.data().is_empty()) {
        assert_eq!(blob.data().as_ptr().addr() as u64 % ALIGNMENT, 0, "{blob}");
        assert_eq!(blob.to_tensor().unwrap().aligned_bytes().as_ptr(), blob.data().as_ptr());
    }
}

#[test]
fn the_stored_version_1_archive_still_reads_and_is_still_what_is_written() {
    let stored = include_bytes!("data/version1.tpa");
    let archive = Archive::from_bytes(&stored[..]).unwrap();
    assert_eq!(archive.model().unwrap(), sample_model());
    // How the graph is spelt in ONNX is no part of the format.
    assert_eq!(archive.blobs[1..], sample().blobs[1..]);
    assert_eq!(encode(&archive.blobs), stored);
    let last_batch = archive.blobs[4].batches().unwrap().last().unwrap().unwrap();
    assert_eq!(last_batch.bits().collect::<Vec<_>>(), [4, 5]);
}

#[test]
fn a_model_needs_one_graph_and_all_of_its_weights() {
    let refusal = |edit: fn(&mut Vec<Blob>)| {
        let mut archive = sample();
        edit(&mut archive.blobs);
        archive.model().unwrap_err().to_string()
    };
    assert!(refusal(|blobs| drop(blobs.remove(0))).contains("no graph"));
    assert!(refusal(|blobs| drop(blobs.remove(2))).contains("needs tensor 'w'"));
    let misshapen = refusal(|blobs| blobs[2] = Blob::tensor("w", &Tensor::scalar(1f32)).unwrap());
    assert!(misshapen.contains("'w' must be f32[2]"), "{misshapen}");
    let two = refusal(|blobs| {
        blobs.push(Blob::new("other", blobs[0].content().clone(), blobs[0].data().clone()).unwrap())
    });
    assert!(two.contains("graph 'main' and graph 'other'"), "{two}");
}

#[test]
fn every_truncation_bit_flip_and_addition_is_refused() {
    let good = encode(&sample().blobs);
    let truncations = (0..good.len()).map(|len| good[..len].to_vec());
    let flips = (0..good.len() * 8).map(|bit| {
        let mut flipped = good.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        flipped
    });
    for (case, damaged) in truncations.chain(flips).chain([[&good[..], &[0]].concat()]).enumerate()
    {
        assert!(Archive::from_stream(&damaged[..]).is_err(), "case {case}");
        assert!(Archive::from_bytes(damaged).is_err(), "case {case}");
    }
}

#[test]
fn a_record_cannot_be_cut_out() {
    let blob = |name| Blob::tensor(name, &counting(DType::U8, &[64])).unwrap();
    let blobs = ["a", "b", "c"].map(blob);
    let ending = encode(&blobs[..2]).len() - encode(&blobs[..1]).len();
    let mut bytes = encode(&blobs);
    let second = bytes.windows(10).position(|text| text == br#"{"name":"b"#).unwrap() - 12;
    bytes.drain(second..second + ending);
    assert!(Archive::from_bytes(bytes).unwrap_err().to_string().contains("fails its checksum"));
}

#[test]
fn a_blob_can_be_streamed_in_pieces_but_must_be_whole() {
    let opaque = || Content::Opaque { graph: None };
    let mut writer = Writer::new(Vec::new()).unwrap();
    writer
        .write_with("a", opaque(), 4, |out| (0..4).try_for_each(|i| out.write_all(&[i])))
        .unwrap();
    let repeated = writer.write_with("a", opaque(), 0, |_| Ok(())).unwrap_err();
    assert!(repeated.to_string().contains("two opaque blobs are named 'a'"));
    let archive = Archive::from_bytes(writer.finish().unwrap()).unwrap();
    assert_eq!(archive.blobs, [Blob::new("a", opaque(), vec![0, 1, 2, 3]).unwrap()]);

    let mut writer = Writer::new(Vec::new()).unwrap();
    let short = writer.write_with("a", opaque(), 4, |out| out.write_all(&[0])).unwrap_err();
    assert_eq!(short.kind(), ErrorKind::Invalid);
    assert!(writer.finish().is_err());
}

#[test]
fn a_killed_writer_leaves_the_old_file() {
    const TARGET: &str = "TENSORPROOF_TEST_STALL_WRITING";
    if let Some(path) = std::env::var_os(TARGET) {
        let stall = |out: &mut dyn Write| {
            out.write_all(&vec![7; 1 << 20])?;
            println!("midway");
            std::io::stdin().read_line(&mut String::new()).map(drop)
        };
        let content = Content::Opaque { graph: None };
        return file::write_with(path, |f| {
            Writer::new(f)?.write_with("a", content, 1 << 21, stall)
        })
        .unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.tpa");
    sample().save(&path).unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "a_killed_writer_leaves_the_old_file", "--nocapture"])
        .env(TARGET, &path)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("midway")));
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(Archive::open(&path).unwrap(), sample());
}
