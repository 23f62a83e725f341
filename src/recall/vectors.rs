//! What passages mean, as an embedding model tells it.

use std::collections::HashMap;
use std::sync::Arc;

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

/// One conversation's, by a hash of each passage's text.
#[derive(Clone, Default)]
pub(crate) struct Vectors(HashMap<u32, Vector>);

impl Vectors {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, passage: &Passage) -> bool {
        self.0.contains_key(&passage.hash)
    }

    pub fn insert(&mut self, passage: &Passage, vector: Vector) {
        self.0.insert(passage.hash, vector);
    }

    /// Those of `passages` alone.
    pub fn of(&self, passages: &[Passage]) -> Self {
        Self(passages.iter().filter_map(|it| Some((it.hash, self.0.get(&it.hash)?.clone()))).collect())
    }

    pub fn bytes(&self) -> usize {
        self.0.len() * self.0.values().next().map_or(0, |vector| vector.parts.len() + size_of::<(u32, Vector)>())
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
        let vectors = || passages.iter().map(|it| self.passages.0.get(&it.hash));
        let shared = Vector::mean(vectors().flatten(), self.query.parts.len());
        let of_query = self.query.cosine(&shared);
        let cosine = |vector: &Vector| {
            let of_passage = vector.cosine(&shared);
            (vector.cosine(&self.query) - of_query * of_passage) / (1.0 - of_passage.powi(2)).max(MIN_REST).sqrt()
        };
        let cosines: Vec<Option<f32>> = vectors().map(|vector| vector.map(cosine)).collect();
        let (known, count) = (|| cosines.iter().flatten(), cosines.iter().flatten().count().max(1) as f32);
        let mean = known().sum::<f32>() / count;
        let deviation = (known().map(|it| (it - mean).powi(2)).sum::<f32>() / count).sqrt().max(f32::EPSILON);
        cosines.iter().map(|cosine| cosine.map_or(0.0, |cosine| (cosine - mean) / deviation)).collect()
    }
}
