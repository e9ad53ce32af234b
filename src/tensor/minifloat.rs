//! Floats of 8 bits and fewer: a sign, an exponent and a mantissa, with subnormals, as ONNX defines them.

use super::DType;

#[derive(Clone, Copy)]
pub struct Minifloat {
    exponent_bits: u32,
    mantissa_bits: u32,
    bias: i32,
    specials: Specials,
}

/// Which codes stand for no number.
#[derive(Clone, Copy, PartialEq)]
enum Specials {
    /// Those with the greatest exponent, which are infinities and NaNs.
    Ieee,
    /// The one of the greatest magnitude, which is NaN.
    LastIsNan,
    /// That of -0, which is NaN.
    NegativeZeroIsNan,
    None,
}

impl DType {
    /// Whether it is a float of 8 bits or fewer.
    pub(crate) fn is_minifloat(self) -> bool {
        self.minifloat().is_some()
    }

    /// The least positive float that has all its digits.
    pub(crate) fn least_normal(self) -> f64 {
        match (self.minifloat(), self.real()) {
            (Some(format), _) => libm::ldexp(1.0, 1 - format.bias),
            (None, Self::F16) => half::f16::MIN_POSITIVE.into(),
            (None, Self::Bf16 | Self::F32) => f32::MIN_POSITIVE.into(),
            (None, _) => f64::MIN_POSITIVE,
        }
    }

    pub(super) fn minifloat(self) -> Option<Minifloat> {
        let (exponent_bits, mantissa_bits, bias, specials) = match self {
            Self::F8E4M3Fn => (4, 3, 7, Specials::LastIsNan),
            Self::F8E4M3Fnuz => (4, 3, 8, Specials::NegativeZeroIsNan),
            Self::F8E5M2 => (5, 2, 15, Specials::Ieee),
            Self::F8E5M2Fnuz => (5, 2, 16, Specials::NegativeZeroIsNan),
            Self::F4E2M1 => (2, 1, 1, Specials::None),
            _ => return None,
        };
        Some(Minifloat {
            exponent_bits,
            mantissa_bits,
            bias,
            specials,
        })
    }
}

impl Minifloat {
    pub fn decode(self, code: u8) -> f64 {
        let magnitude = code & (self.sign_bit() - 1);
        let exponent = i32::from(magnitude >> self.mantissa_bits);
        let mantissa = magnitude & ((1 << self.mantissa_bits) - 1);
        let value = match self.specials {
            Specials::NegativeZeroIsNan if code == self.sign_bit() => return f64::NAN,
            Specials::Ieee if magnitude == self.last_finite() + 1 => f64::INFINITY,
            _ if magnitude > self.last_finite() => return f64::NAN,
            _ if exponent == 0 => f64::from(mantissa) * self.step(1),
            _ => f64::from(mantissa | 1 << self.mantissa_bits) * self.step(exponent),
        };
        if code & self.sign_bit() == 0 {
            value
        } else {
            -value
        }
    }

    /// The nearest code, ties to the even one. What is out of range becomes an infinity, or else NaN,
    /// or else the greatest number.
    pub fn encode(self, value: f64) -> u8 {
        let sign = if value.is_sign_negative() {
            self.sign_bit()
        } else {
            0
        };
        let exponent = libm::ilogb(value)
            .saturating_add(self.bias)
            .clamp(1, 1 << self.exponent_bits);
        // A mantissa that rounds up to the next power of two carries into the exponent.
        let steps = (value.abs() / self.step(exponent)).round_ties_even();
        let magnitude = f64::from((exponent - 1) << self.mantissa_bits) + steps;
        let is_in_range = magnitude <= self.last_finite().into();
        match self.specials {
            Specials::NegativeZeroIsNan if magnitude == 0.0 => 0,
            _ if is_in_range => sign | magnitude as u8,
            Specials::NegativeZeroIsNan => self.sign_bit(),
            Specials::None if value.is_nan() => self.last_finite(),
            Specials::None => sign | self.last_finite(),
            Specials::Ieee if value.is_nan() => self.last_finite() + 3,
            Specials::Ieee | Specials::LastIsNan => sign | (self.last_finite() + 1),
        }
    }

    pub fn greatest(self) -> f64 {
        self.decode(self.last_finite())
    }

    pub fn digits(self) -> u32 {
        self.mantissa_bits + 1
    }

    fn sign_bit(self) -> u8 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    /// The code of the greatest finite number.
    fn last_finite(self) -> u8 {
        let reserved = match self.specials {
            Specials::Ieee => 1 << self.mantissa_bits,
            Specials::LastIsNan => 1,
            Specials::NegativeZeroIsNan | Specials::None => 0,
        };
        self.sign_bit() - 1 - reserved
    }

    /// The distance between the numbers that have this biased exponent.
    fn step(self, exponent: i32) -> f64 {
        libm::ldexp(1.0, exponent - self.bias - self.mantissa_bits as i32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_keeps_its_code_and_ties_go_to_the_even_one() {
        // The greatest and the least positive numbers are those of ONNX's tables.
        for (dtype, greatest, least) in [
            (DType::F8E4M3Fn, 448.0, -9),
            (DType::F8E4M3Fnuz, 240.0, -10),
            (DType::F8E5M2, 57344.0, -16),
            (DType::F8E5M2Fnuz, 57344.0, -17),
            (DType::F4E2M1, 6.0, -1),
        ] {
            let format = dtype.minifloat().unwrap();
            assert_eq!(format.greatest(), greatest);
            assert_eq!(format.decode(1), 2f64.powi(least));
            for code in 1..format.last_finite() {
                let number = format.decode(code);
                assert_eq!(format.encode(number), code);
                assert_eq!(format.decode(format.encode(-number)), -number);
                let tie = number.midpoint(format.decode(code + 1));
                assert_eq!(
                    format.encode(tie),
                    code.next_multiple_of(2),
                    "{dtype} {tie}"
                );
            }
            let beyond = format.decode(format.encode(1e300));
            assert_eq!(beyond.is_finite(), dtype == DType::F4E2M1);
            assert_eq!(
                format.decode(format.encode(f64::NAN)).is_nan(),
                dtype != DType::F4E2M1
            );
        }
    }
}
