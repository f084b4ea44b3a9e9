//! A comparison as one page with no script, around a plot of error against depth.

use askama::Template;
use itertools::Itertools;

use super::noise::Snr;
use super::report::{Comparison, Measured};

/// The plot's area, in pixels.
const LEFT: f64 = 60.0;
const WIDTH: f64 = 1000.0;
const TOP: f64 = 24.0;
const HEIGHT: f64 = 320.0;

/// The ratio at the top of the plot. Worse ones are drawn there.
const WORST: f64 = -20.0;

/// The causes that are numbered in the plot.
const NUMBERED: usize = 3;

pub(super) fn render(comparison: &Comparison) -> String {
    let nodes = &comparison.nodes;
    let ratios = nodes.iter().flat_map(|node| node.own.into_iter().chain([node.so_far]));
    let best =
        ratios.filter(|&snr| snr < Snr::EXACT).fold(comparison.min_snr.max(Snr(40.0)), Snr::max);
    let depth = nodes.iter().map(|node| node.depth).max().unwrap_or(0).max(1);
    let page = Page { comparison, depth, best: (best.0 / 20.0).ceil() * 20.0 };
    page.render().expect("formatting cannot fail")
}

#[derive(Template)]
#[template(path = "compare.html")]
struct Page<'a> {
    comparison: &'a Comparison,
    /// The ends of the plot's axes.
    depth: usize,
    best: f64,
}

/// A region's own error in the plot.
struct Dot<'a> {
    x: f64,
    y: f64,
    node: &'a Measured,
    is_cause: bool,
    /// Its place among the causes, if it is one of the first.
    number: Option<usize>,
}

impl Page<'_> {
    fn x(&self, depth: usize) -> f64 {
        (LEFT + WIDTH * depth as f64 / self.depth as f64).round()
    }

    fn y(&self, snr: &Snr) -> f64 {
        (TOP + HEIGHT * (snr.0.clamp(WORST, self.best) - WORST) / (self.best - WORST)).round()
    }

    /// The height and the ratio of each horizontal line.
    fn levels(&self) -> Vec<(f64, i32)> {
        let levels = (WORST as i32..=self.best as i32).step_by(20);
        levels.map(|level| (self.y(&Snr(level.into())), level)).collect()
    }

    /// The place and the depth of each mark on the horizontal axis.
    fn marks(&self) -> Vec<(f64, usize)> {
        let mut steps = (0..).flat_map(|power| [1, 2, 5].map(|it| it * 10usize.pow(power)));
        let step = steps.find(|step| self.depth / step <= 10).unwrap_or(1);
        (0..=self.depth).step_by(step).map(|depth| (self.x(depth), depth)).collect()
    }

    /// The points of the line through the worst error so far at each depth.
    fn so_far(&self) -> String {
        let by_depth = self.comparison.nodes.iter().map(|node| (node.depth, node.so_far));
        let worst = by_depth.into_grouping_map().min();
        let points = worst.into_iter().sorted_by_key(|it| it.0);
        points.map(|(depth, snr)| format!("{},{}", self.x(depth), self.y(&snr))).join(" ")
    }

    /// The causes come last, so that they lie on top.
    fn dots(&self) -> Vec<Dot<'_>> {
        let causes = &self.comparison.causes[..NUMBERED.min(self.comparison.causes.len())];
        let dots = self.comparison.nodes.iter().filter_map(|node| {
            let number =
                causes.iter().position(|cause| cause.at.tensor == node.tensor).map(|it| it + 1);
            let is_cause =
                number.is_some() || causes.iter().any(|it| it.others.contains(&node.node));
            let own = node.own.filter(|&own| own < Snr::EXACT || is_cause)?;
            Some(Dot { x: self.x(node.depth), y: self.y(&own), node, is_cause, number })
        });
        dots.sorted_by_key(|dot| dot.is_cause).collect()
    }
}
