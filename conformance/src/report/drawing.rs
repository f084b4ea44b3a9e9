//! Lays a small graph out from top to bottom.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::finding::Sketch;

pub(super) const BLOCK_HEIGHT: usize = 26;
const ROW_HEIGHT: usize = 52;
const GAP: usize = 14;

pub(super) struct Drawing {
    pub(super) width: usize,
    pub(super) height: usize,
    pub(super) blocks: Vec<Block>,
    /// From one block to another, by position.
    links: Vec<(usize, usize)>,
}

pub(super) struct Block {
    pub(super) label: String,
    /// Whether it is a node, and not a value that enters or leaves the graph.
    pub(super) is_node: bool,
    pub(super) x: usize,
    pub(super) y: usize,
    pub(super) width: usize,
}

impl Drawing {
    pub(super) fn of(nodes: &[Sketch]) -> Drawing {
        let mut drawing = Drawing { width: 0, height: 0, blocks: Vec::new(), links: Vec::new() };
        let mut makers: FxHashMap<&str, usize> = FxHashMap::default();
        for node in nodes {
            let source =
                |name| *makers.entry(name).or_insert_with(|| drawing.add(name, false, &[]));
            let sources = node.inputs.iter().map(String::as_str).map(source).collect_vec();
            let block = drawing.add(format!("{} {}", node.op, node.name).trim(), true, &sources);
            for output in node.outputs.iter().filter(|name| !name.is_empty()) {
                makers.insert(output, block);
                if !nodes.iter().any(|user| user.inputs.contains(output)) {
                    drawing.add(output, false, &[block]);
                }
            }
        }
        drawing.centre_rows();
        drawing
    }

    /// An SVG path for each link.
    pub(super) fn paths(&self) -> impl Iterator<Item = String> {
        self.links.iter().map(|&(from, to)| {
            let (from, to) = (&self.blocks[from], &self.blocks[to]);
            let (x1, y1, x2, y2) = (from.centre(), from.y + BLOCK_HEIGHT, to.centre(), to.y);
            // A link that skips a row bows out, so as not to hide behind the blocks between.
            let bow = if y2 - y1 > ROW_HEIGHT { 70 } else { 0 };
            format!("M{x1} {y1} C{} {} {} {} {x2} {y2}", x1 + bow, y1 + 16, x2 + bow, y2 - 16)
        })
    }

    fn add(&mut self, label: &str, is_node: bool, sources: &[usize]) -> usize {
        let label: String = label.chars().take(48).collect();
        let y = sources.iter().map(|&source| self.blocks[source].y + ROW_HEIGHT).max().unwrap_or(1);
        let position = self.blocks.len();
        self.links.extend(sources.iter().map(|&source| (source, position)));
        self.blocks.push(Block { width: label.chars().count() * 8 + 16, label, is_node, x: 0, y });
        self.height = self.height.max(y + BLOCK_HEIGHT + 1);
        position
    }

    fn centre_rows(&mut self) {
        let rows = self.blocks.iter_mut().into_group_map_by(|block| block.y);
        let span = |row: &Vec<&mut Block>| row.iter().map(|block| block.width + GAP).sum::<usize>();
        self.width = rows.values().map(span).max().unwrap_or(0).max(140);
        for row in rows.into_values() {
            let mut x = (self.width - span(&row) + GAP) / 2;
            for block in row {
                block.x = x;
                x += block.width + GAP;
            }
        }
    }
}

impl Block {
    pub(super) fn centre(&self) -> usize {
        self.x + self.width / 2
    }
}
