//! What passages mean, as an embedding model tells it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use super::passages::Passage;

/// Where less than this is left of a vector beside the shared direction, that is mostly its rounding.
const MIN_REST: f32 = 0.01;

/// A direction, with a byte for each dimension.
#[derive(Clone)]
pub(crate) struct Vector {
    parts: Arc<[i8]>,
    length: f32,
}

impl Vector {
    pub fn new(parts: &[f32]) -> Self {
        let largest = parts.iter().fold(f32::MIN_POSITIVE, |largest, part| largest.max(part.abs()));
        let parts: Arc<[i8]> = parts.iter().map(|part| (part / largest * f32::from(i8::MAX)).round() as i8).collect();
        Self { length: dot(&parts, &parts).sqrt().max(1.0), parts }
    }

    fn cosine(&self, other: &Self) -> f32 {
        dot(&self.parts, &other.parts) / (self.length * other.length)
    }

    fn mean<'a>(vectors: impl Iterator<Item = &'a Self>, dimensions: usize) -> Self {
        let mut sums = vec![0.0; dimensions];
        for Self { parts, length } in vectors {
            sums.iter_mut().zip(&**parts).for_each(|(sum, part)| *sum += f32::from(*part) / length);
        }
        Self::new(&sums)
    }
}

fn dot(one: &[i8], other: &[i8]) -> f32 {
    one.iter().zip(other).fold(0_i32, |sum, (a, b)| sum.wrapping_add(i32::from(*a) * i32::from(*b))) as f32
}

/// One conversation's.
#[derive(Clone, Default)]
pub(crate) struct Vectors {
    /// By a hash of each passage's text.
    by_text: HashMap<u32, Vector>,
    /// The direction that they all share. The first query works it out.
    mean: OnceLock<Vector>,
}

impl Vectors {
    pub fn is_empty(&self) -> bool {
        self.by_text.is_empty()
    }

    pub fn has(&self, passage: &Passage) -> bool {
        self.by_text.contains_key(&passage.hash)
    }

    pub fn insert(&mut self, passage: &Passage, vector: Vector) {
        self.by_text.insert(passage.hash, vector);
        self.mean.take();
    }

    /// Those of `passages` alone.
    pub fn of(&self, passages: &[Passage]) -> Self {
        let known = passages.iter().filter_map(|it| Some((it.hash, self.by_text.get(&it.hash)?.clone())));
        Self { by_text: known.collect(), mean: OnceLock::new() }
    }

    pub fn bytes(&self) -> usize {
        self.by_text.len()
            * self.by_text.values().next().map_or(0, |vector| vector.parts.len() + size_of::<(u32, Vector)>())
    }
}

/// What a query means, beside what the passages do.
pub(crate) struct Meaning {
    pub query: Vector,
    pub passages: Arc<Vectors>,
}

impl Meaning {
    /// By how many standard deviations each passage is closer to the query than the usual one. Models differ too much in
    /// their scale for the cosine itself to say anything.
    ///
    /// The direction that all passages share is left out, or a greeting by name would be close to every question.
    pub(super) fn closeness(&self, passages: &[&Passage]) -> Vec<f32> {
        let Vectors { by_text, mean } = &*self.passages;
        let shared = mean.get_or_init(|| Vector::mean(by_text.values(), self.query.parts.len()));
        let of_query = self.query.cosine(shared);
        let cosine = |vector: &Vector| {
            let of_passage = vector.cosine(shared);
            (vector.cosine(&self.query) - of_query * of_passage) / (1.0 - of_passage.powi(2)).max(MIN_REST).sqrt()
        };
        let cosines: Vec<Option<f32>> = passages.iter().map(|it| by_text.get(&it.hash).map(cosine)).collect();
        let (known, count) = (|| cosines.iter().flatten(), cosines.iter().flatten().count().max(1) as f32);
        let mean = known().sum::<f32>() / count;
        let deviation = (known().map(|it| (it - mean).powi(2)).sum::<f32>() / count).sqrt().max(f32::EPSILON);
        cosines.iter().map(|cosine| cosine.map_or(0.0, |cosine| (cosine - mean) / deviation)).collect()
    }
}
