//! Holds the manual's Rust to the code: examples run, and quotations match their source.

#[cfg(doctest)]
#[doc = include_str!("archive.md")]
#[doc = include_str!("engine.md")]
#[doc = include_str!("float8.md")]
#[doc = include_str!("rust.md")]
struct Manual;

#[test]
fn adding_an_op_quotes_the_source() {
    let sources = [
        include_str!("../reference/src/ops/creation.rs"),
        include_str!("../engine/src/lower/create.rs"),
        include_str!("../conformance/src/generate/ops/create.rs"),
    ];
    let blocks = include_str!("adding-an-op.md").split("```");
    let quotations: Vec<_> = blocks.filter_map(|block| block.strip_prefix("rust")).collect();
    assert_eq!(quotations.len(), sources.len());
    for (quotation, source) in quotations.into_iter().zip(sources) {
        assert!(source.contains(quotation), "the source has changed from:{quotation}");
    }
}
