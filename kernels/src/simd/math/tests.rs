use super::*;

/// Bit patterns from all over the range, the special values, and a fine grid near the origin.
fn samples() -> impl Iterator<Item = f32> {
    let spread = (0..=u32::MAX).step_by(40_009).map(f32::from_bits);
    let special = [0.0, 1.0, 2.0, 0.5, 3.0, f32::INFINITY, f32::MAX, f32::MIN_POSITIVE, 1e-45];
    let grid = (-40_000..40_000).map(|step| step as f32 * 0.002_71);
    spread.chain(special.into_iter().flat_map(|x| [x, -x])).chain(grid)
}

fn ulps(actual: f32, exact: f64) -> f64 {
    let nearest = exact as f32;
    if actual.is_nan() && exact.is_nan() || actual.to_bits() == nearest.to_bits() {
        return 0.0;
    }
    if actual.is_sign_negative() != nearest.is_sign_negative() || !nearest.is_finite() {
        return f64::INFINITY;
    }
    (f64::from(actual) - exact).abs() / f64::from(nearest.abs().next_up() - nearest.abs())
}

fn assert_accurate(isa: Isa, arguments: impl std::fmt::Debug, actual: f32, exact: f64) {
    let error = ulps(actual, exact);
    assert!(
        error <= 4.0,
        "{isa} gives {actual:e} for {arguments:?}, {error:.1} ULP from {exact:e}"
    );
}

macro_rules! within_four_ulps {
    ($($name:ident($x:ident) = $exact:expr;)*) => {$(
        #[test]
        fn $name() {
            for (isa, x) in itertools::iproduct!(Isa::available(), samples().collect::<Vec<_>>()) {
                let $x = f64::from(x);
                assert_accurate(isa, x, dispatch!(isa, simd => super::$name(simd, splat(simd, x))[0]), $exact);
            }
        }
    )*};
}

within_four_ulps! {
    exp(x) = libm::exp(x);
    exp2(x) = libm::exp2(x);
    expm1(x) = libm::expm1(x);
    log(x) = libm::log(x);
    log1p(x) = libm::log1p(x);
    sigmoid(x) = 1.0 / (1.0 + libm::exp(-x));
    erf(x) = libm::erf(x);
    cbrt(x) = libm::cbrt(x);
    sin(x) = libm::sin(x);
    cos(x) = libm::cos(x);
    tan(x) = libm::tan(x);
    asin(x) = libm::asin(x);
    acos(x) = libm::acos(x);
    atan(x) = libm::atan(x);
    sinh(x) = libm::sinh(x);
    cosh(x) = libm::cosh(x);
    tanh(x) = libm::tanh(x);
    asinh(x) = libm::asinh(x);
    acosh(x) = if x < 1.0 { f64::NAN } else { libm::acosh(x) };
    atanh(x) = libm::atanh(x);
    round_away(x) = libm::round(x);
}

/// A few units above 1 would be accurate enough, but would make NaN of `acos` or `sqrt(1 - y)`.
#[test]
fn saturating_functions_stop_at_one() {
    let tail = (3f32.to_bits()..20f32.to_bits()).step_by(61).map(f32::from_bits);
    for (isa, x) in itertools::iproduct!(Isa::available(), tail) {
        let results = dispatch!(isa, simd => {
            let x = splat(simd, x);
            [super::erf(simd, x)[0], super::tanh(simd, x)[0], super::sigmoid(simd, x)[0]]
        });
        assert!(results.iter().all(|&y| y <= 1.0), "{isa} gives {results:?} for {x}");
    }
}

/// The yardstick may itself be nearly one unit off.
#[test]
fn functions_in_f64() {
    let spread = (0..=u64::MAX).step_by(1_000_000_000_000_037).map(f64::from_bits);
    let turns = (1..2000).map(|turn| f64::from(turn * turn) * std::f64::consts::FRAC_PI_2);
    let ordinary = samples().step_by(5).map(|x| f64::from(x) * 1.000_000_000_123_4);
    let special = [0.0, 1.0, 710.2, f64::INFINITY].into_iter().flat_map(|x| [x, -x]);
    let values: Vec<f64> = itertools::chain!(spread, turns, ordinary, special).collect();
    macro_rules! compare {
        ($($function:path: $exact:expr),*) => {$(
            for (isa, &x) in itertools::iproduct!(Isa::available(), &values) {
                let actual = dispatch!(isa, simd => $function(simd, f64x8::splat(simd, x))[0]);
                let exact: f64 = $exact(x);
                let is_close = actual.to_bits().abs_diff(exact.to_bits()) <= 4;
                let name = stringify!($function);
                assert!(is_close || actual.is_nan() && exact.is_nan(), "{isa}: {name}({x:e}) is not {actual:e}");
            }
        )*};
    }
    compare! {
        double::exp: libm::exp, double::log: libm::log, double::tanh: libm::tanh,
        double::sin: libm::sin, double::cos: libm::cos, double::tan: libm::tan,
        super::expm1: libm::expm1, super::log1p: libm::log1p, super::sinh: libm::sinh,
        super::cosh: libm::cosh, super::asinh: libm::asinh, super::atanh: libm::atanh,
        super::acosh: |x: f64| if x < 1.0 { f64::NAN } else { libm::acosh(x) }
    }
}

#[test]
fn functions_of_two_arguments() {
    let special = [0.0, 1.0, 2.0, 3.0, 0.5, 1.000_001, 1e-45, 3e9, f32::INFINITY, f32::NAN];
    let values: Vec<f32> =
        samples().step_by(700).chain(special.into_iter().flat_map(|x| [x, -x])).collect();
    // libm tells a signalling NaN from a quiet one.
    let values: Vec<f32> =
        values.into_iter().map(|x| if x.is_nan() { f32::NAN } else { x }).collect();
    for (isa, &a, &b) in itertools::iproduct!(Isa::available(), &values, &values) {
        let power = dispatch!(isa, simd => super::pow(simd, splat(simd, a), splat(simd, b))[0]);
        assert_accurate(isa, ("pow", a, b), power, libm::pow(a.into(), b.into()));
        let rest =
            dispatch!(isa, simd => super::remainder(simd, splat(simd, a), splat(simd, b))[0]);
        assert_eq!(ulps(rest, libm::fmod(a.into(), b.into())), 0.0, "{isa}: {a} % {b}");
        let angle = dispatch!(isa, simd => super::atan2(simd, splat(simd, a), splat(simd, b))[0]);
        assert_accurate(isa, ("atan2", a, b), angle, libm::atan2(a.into(), b.into()));
    }
}

#[test]
fn gelu_is_as_accurate_as_its_formula() {
    for (isa, x) in itertools::iproduct!(
        Isa::available(),
        samples().filter(|x| x.is_normal()).collect::<Vec<_>>()
    ) {
        let (actual, x) =
            (f64::from(dispatch!(isa, simd => super::gelu(simd, splat(simd, x))[0])), f64::from(x));
        let exact = 0.5 * x * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2);
        assert!(
            (actual - exact).abs() <= x.abs() * 2.0 * f64::from(f32::EPSILON),
            "{isa} gives {actual} for {x}"
        );
    }
}
