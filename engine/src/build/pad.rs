//! Padding and cropping.

use strum::EnumString;
use tensorproof_ir::{invalid, require};

use super::formula::min;
use super::{Builder, Built, resized};
use crate::program::{Shape, Size, Value, check_size};

/// Padding an axis can treble the tiles. Past this many they are joined before the next.
const MOST_TILES: usize = 9;

/// What lies beyond a tensor's edges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Border {
    /// A scalar.
    #[strum(disabled)]
    Constant(Value),
    Edge,
    /// The mirror image, which does not repeat the edge.
    Reflect,
    Wrap,
}

impl Builder<'_> {
    /// Adds `[before, after]` positions to each axis. Negative amounts crop, and do so first.
    pub(crate) fn pad(&mut self, mut x: Value, pads: &[[Size; 2]], border: Border) -> Built {
        let mut shape = Shape::new();
        for (&size, &[before, after]) in self.shape(x).iter().zip(pads) {
            let padded = size + (before + after);
            require!(padded >= 0, "pads {before} and {after} remove more than {size} positions");
            shape.push(padded);
        }
        check_size(&shape)?;
        if shape.contains(&Size::ZERO) {
            return self.full(self.dtype(x), &shape, 0.0);
        }
        for (axis, pads) in pads.iter().enumerate() {
            let [front, back] = pads.map(|pad| -pad.min(0));
            x = self.slice(x, axis, front..self.shape(x)[axis] - back)?;
        }
        if self.count(x) == 0 {
            let Border::Constant(fill) = border else {
                return Err(invalid!("there is no element to pad with").into());
            };
            return self.broadcast(fill, &shape);
        }
        // Each tile spans the axes that are yet to be padded, so it can be padded by itself.
        let origin = Shape::from_elem(Size::ZERO, shape.len());
        let (mut tiles, mut grown) = (vec![(x, origin.clone())], self.dims(x));
        for (axis, pads) in pads.iter().enumerate().rev() {
            let (pads @ [before, after], size) = (pads.map(|pad| pad.max(0)), grown[axis]);
            if before + after == 0 {
                continue;
            }
            if tiles.len() > MOST_TILES {
                tiles = vec![(self.join_tiles(tiles, &grown)?, origin.clone())];
            }
            let sources = match border {
                Border::Constant(fill) => vec![(self.broadcast(fill, &grown)?, origin.clone())],
                _ => tiles.clone(),
            };
            tiles.iter_mut().for_each(|(_, corner)| corner[axis] = before);
            for (source, corner) in sources {
                let [front, back] = self.margins(source, axis, pads, border)?;
                tiles.extend([(back, resized(&corner, axis, before + size)), (front, corner)]);
            }
            grown[axis] = shape[axis];
        }
        self.join_tiles(tiles, &shape)
    }

    /// Pads only `axis`, with copies of `fill`.
    pub(crate) fn pad_with(
        &mut self,
        x: Value,
        axis: usize,
        pads: [impl Into<Size>; 2],
        fill: f64,
    ) -> Built {
        let fill = self.scalar(self.dtype(x), fill)?;
        let [front, back] = self.margins(x, axis, pads.map(Into::into), Border::Constant(fill))?;
        self.concat(&[front, x, back], axis)
    }

    /// What lies before and after `x` along `axis`.
    fn margins(
        &mut self,
        x: Value,
        axis: usize,
        pads: [Size; 2],
        border: Border,
    ) -> Built<[Value; 2]> {
        let ([before, after], shape) = (pads, self.dims(x));
        let (size, widest) = (shape[axis], before.max(after));
        Ok(match border {
            Border::Constant(fill) => [
                self.broadcast(fill, &resized(&shape, axis, before))?,
                self.broadcast(fill, &resized(&shape, axis, after))?,
            ],
            _ if border == Border::Edge || size == 1 => {
                [self.stride(x, axis, 0, 0, before)?, self.stride(x, axis, size - 1, 0, after)?]
            }
            Border::Reflect if widest < size => [
                self.stride(x, axis, before, -1, before)?,
                self.stride(x, axis, size - 2, -1, after)?,
            ],
            Border::Wrap if widest <= size => {
                [self.slice(x, axis, size - before..size)?, self.prefix(x, axis, after)?]
            }
            _ => {
                let all = self.pad_periodically(x, axis, pads, border)?;
                let end = before + size;
                [self.prefix(all, axis, before)?, self.slice(all, axis, end..end + after)?]
            }
        })
    }

    /// For a border that repeats `x` more than once.
    fn pad_periodically(
        &mut self,
        x: Value,
        axis: usize,
        [before, after]: [Size; 2],
        border: Border,
    ) -> Built {
        let size = self.shape(x)[axis];
        let period = if border == Border::Reflect { size * 2 - 2 } else { size };
        let positions = self.iota(before + size + after)?;
        let mut sources = self.compute((positions + (period - before % period)) % period)?;
        if border == Border::Reflect {
            sources = self.compute(min(sources, -sources + period))?;
        }
        self.take(x, axis, sources)
    }
}
