//! Quantities, such as `500m` and `1.5Gi`, and the spelling that a server gives them.

const NANO: i128 = 1_000_000_000;
const MILLI: i128 = 1_000_000;
/// From 10^-9 on, in steps of 1,000.
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

#[derive(Clone, Copy, PartialEq)]
enum Notation {
    Decimal,
    Binary,
    Exponent,
}

/// A quantity as it was written.
pub struct Quantity<'a> {
    text: &'a str,
    notation: Notation,
    /// Rounded away from zero. `None` if it has too many digits to work with.
    nanos: Option<i128>,
    /// A server takes some spellings for canonical at a glance, and so keeps `1.500` though `1.5` becomes `1500m`.
    looks_canonical: bool,
}

impl<'a> Quantity<'a> {
    /// `None` if a server would refuse it.
    pub fn parse(text: &'a str) -> Option<Self> {
        let text = Some(text.trim()).filter(|text| !text.is_empty())?;
        let digits_of = |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let (whole, rest) = digits_of(text.strip_prefix(['+', '-']).unwrap_or(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), digits_of);
        let position = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
        let (notation, tens, kibis) = match (position(&DECIMAL), position(&BINARY)) {
            (Some(index), _) => (Notation::Decimal, 3 * index as i64 - 9, 0),
            (_, Some(index)) => (Notation::Binary, 0, index as u32),
            _ => (Notation::Exponent, suffix.strip_prefix(['e', 'E'])?.parse().ok()?, 0),
        };
        let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
        let (digits, tens) = (format!("{whole}{fraction}"), tens.saturating_sub(fraction.len() as i64));
        let number = digits.parse::<i128>().ok();
        let size = number
            .and_then(|number| scaled(number.checked_mul(1024_i128.pow(kibis))?, tens.saturating_add(9)));
        let most = if notation == Notation::Binary { i128::from(i64::MAX) * NANO } else { i128::MAX };
        let looks_canonical = match notation {
            Notation::Binary => {
                fraction.is_empty() && digits.len() < 3 && kibis < 5 && number.is_some_and(|it| it % 8 != 0)
            }
            _ => {
                digits.len() <= 18 && tens >= -9 && tens % 3 == 0 && !digits.ends_with("000") && whole != "0"
            }
        };
        let sign = if text.starts_with('-') { -1 } else { 1 };
        Some(Self { text, notation, nanos: size.map(|size| size.min(most) * sign), looks_canonical })
    }

    /// Its value in billionths, unless that is huge.
    pub fn nanos(&self) -> Option<i128> {
        self.nanos
    }

    /// As a server keeps the amount of a resource: in whole thousandths.
    pub fn rounded_up_to_millis(self) -> Self {
        let Some(nanos) = self.nanos.filter(|nanos| nanos % MILLI != 0) else { return self };
        Self { nanos: (nanos / MILLI + nanos.signum()).checked_mul(MILLI), looks_canonical: false, ..self }
    }

    /// A whole number with the largest suffix of its notation that loses nothing.
    pub fn canonical(&self) -> String {
        let Some(nanos) = self.nanos.filter(|_| !self.looks_canonical) else { return self.text.to_owned() };
        let reduce = |mut number: i128, base: i128, most: usize| {
            let mut steps = 0;
            while number % base == 0 && steps < most {
                (number, steps) = (number / base, steps + 1);
            }
            (number, steps)
        };
        if nanos == 0 {
            return "0".to_owned();
        }
        if self.notation == Notation::Binary && nanos % NANO == 0 && nanos.abs() >= 1024 * NANO {
            let (number, steps) = reduce(nanos / NANO, 1024, BINARY.len() - 1);
            return format!("{number}{}", BINARY[steps]);
        }
        match reduce(nanos, 1000, DECIMAL.len() - 1) {
            (number, steps) if self.notation == Notation::Exponent && steps != 3 => {
                format!("{number}e{}", 3 * steps as i64 - 9)
            }
            (number, steps) => format!("{number}{}", DECIMAL[steps]),
        }
    }
}

/// `number` times ten to the `tens`, rounded up.
fn scaled(number: i128, tens: i64) -> Option<i128> {
    let power = 10_i128.checked_pow(tens.unsigned_abs().try_into().ok()?)?;
    if tens >= 0 { number.checked_mul(power) } else { Some(number / power + i128::from(number % power != 0)) }
}

#[cfg(test)]
mod tests {
    use super::Quantity;

    #[test]
    fn a_huge_quantity_keeps_its_spelling() {
        for text in [
            "1e9223372036854775807",
            "1e-9223372036854775808",
            &"9".repeat(60),
            &format!("{}Ei", "9".repeat(30)),
        ] {
            assert_eq!(Quantity::parse(text).unwrap().rounded_up_to_millis().canonical(), text);
        }
    }
}
