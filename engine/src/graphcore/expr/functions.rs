//! A method or an operator for each [`Function`].

use std::ops;

use tensorproof_ir::Function;

use super::Expr;

macro_rules! methods {
    ($($name:ident($($operand:ident),*) = $function:ident: $doc:literal;)*) => {
        impl Expr {$(
            #[doc = $doc]
            pub fn $name(self, $($operand: impl Into<Expr>),*) -> Expr {
                Expr::apply(Function::$function, [self, $($operand.into()),*])
            }
        )*}
    };
}

methods! {
    abs() = Absolute: "The absolute value.";
    asin() = Asin: "The arcsine.";
    cbrt() = Cbrt: "The cube root.";
    ceil() = Ceil: "Rounds up.";
    cos() = Cos: "The cosine.";
    count_ones() = Popcount: "The number of bits that are set.";
    erf() = Erf: "The error function.";
    exp() = Exponent: "`e^x`.";
    exp2() = Exponent2: "`2^x`.";
    exp_m1() = ExponentMinusOne: "`e^x - 1`.";
    floor() = Floor: "Rounds down.";
    gelu() = GeluErf: "`x / 2 * (1 + erf(x / sqrt(2)))`.";
    is_finite() = IsFinite: "Whether it is neither infinite nor NaN.";
    is_infinite() = IsInf: "Whether it is an infinity.";
    is_nan() = IsNan: "Whether it is NaN.";
    leading_zeros() = CountLeadingZeros: "The number of clear bits above the highest set one.";
    ln() = Logarithm: "The natural logarithm.";
    ln_1p() = LogarithmOnePlus: "`ln(1 + x)`.";
    logical_not() = LogicalNot: "`!`, for bools alone.";
    recip() = Inverse: "`1 / x`.";
    relu() = Relu: "`max(x, 0)`.";
    round() = Round: "The nearest whole number, ties away from zero.";
    round_ties_even() = NearbyInt: "The nearest whole number, ties to even.";
    rsqrt() = Rsqrt: "`1 / sqrt(x)`.";
    sigmoid() = Sigmoid: "`1 / (1 + e^-x)`.";
    signum() = Signum: "-1, 0 or 1. NaN gives 0.";
    sin() = Sin: "The sine.";
    sqrt() = Sqrt: "The square root. That of an integer is truncated.";
    square() = Square: "`x * x`.";
    tan() = Tan: "The tangent.";
    tanh() = Tanh: "The hyperbolic tangent.";
    trunc() = Trunc: "Rounds towards zero.";

    atan2(x) = Atan2: "The angle of the point `(x, self)`.";
    equal(other) = Equal: "`==`.";
    greater_than(other) = GreaterThan: "`>`.";
    greater_than_equal(other) = GreaterThanEqual: "`>=`.";
    inv_std_dev_to_variance(epsilon) = InvStdDevToVariance: "`1 / (x * x) - epsilon`.";
    less_than(other) = LessThan: "`<`.";
    less_than_equal(other) = LessThanEqual: "`<=`.";
    logical_and(other) = LogicalAnd: "`&`, for bools alone.";
    logical_or(other) = LogicalOr: "`|`, for bools alone.";
    max(other) = Maximum: "The greater, or NaN if either is.";
    min(other) = Minimum: "The lesser, or NaN if either is.";
    not_equal(other) = NotEqual: "`!=`.";
    pow(exponent) = Power: "The power. For integers a negative exponent gives 0.";
    shr_sign_extend(count) = ShiftRightSignExtend: "Shifts in the sign, where `>>` shifts in zeros.";
    variance_to_inv_std_dev(epsilon) = VarianceToInvStdDev: "`1 / sqrt(x + epsilon)`.";
    xnor(other) = BitwiseXnor: "`!(x ^ other)`.";

    clamp(low, high) = Clamp: "`min(max(x, low), high)`.";
    select(otherwise, condition) = Select: "This where `condition` holds, and else `otherwise`.";
}

macro_rules! operators {
    ($($unary:ident::$one:ident = $of_one:ident),*; $($binary:ident::$two:ident = $of_two:ident),*) => {
        $(operators!(@unary $unary $one $of_one, Expr, &Expr);)*
        $(operators!(@binary $binary $two $of_two, Expr, &Expr);)*
    };
    (@unary $operator:ident $method:ident $function:ident, $($operand:ty),*) => {$(
        impl ops::$operator for $operand {
            type Output = Expr;

            fn $method(self) -> Expr {
                Expr::apply(Function::$function, [self.into()])
            }
        }
    )*};
    // One float and one integer type on the left, so that a literal there has one meaning.
    (@binary $operator:ident $method:ident $function:ident, $($operand:ty),*) => {$(
        operators!(@one $operator $method $function, [T: Into<Expr>] $operand, T);
        operators!(@one $operator $method $function, [] f64, $operand);
        operators!(@one $operator $method $function, [] i32, $operand);
    )*};
    (@one $operator:ident $method:ident $function:ident, [$($generics:tt)*] $left:ty, $right:ty) => {
        impl<$($generics)*> ops::$operator<$right> for $left {
            type Output = Expr;

            fn $method(self, other: $right) -> Expr {
                Expr::apply(Function::$function, [self.into(), other.into()])
            }
        }
    };
}

operators! {
    Neg::neg = Negate, Not::not = BitwiseNot;
    Add::add = Add, Sub::sub = Subtract, Mul::mul = Multiply, Div::div = Divide,
    Rem::rem = Remainder, BitAnd::bitand = BitwiseAnd, BitOr::bitor = BitwiseOr,
    BitXor::bitxor = BitwiseXor, Shl::shl = ShiftLeft, Shr::shr = ShiftRight
}
