//! A store that replicas share: Redis or Valkey, as one server and not a cluster.
//!
//! Under the prefix, which holds the format's version:
//!
//! | Key | Holds |
//! |---|---|
//! | `record:OWNER:KIND:STEP:KEY:GENERATION` | The stamp in 8 bytes, then the body. It alone says what exists. |
//! | `slots:OWNER:KIND`, `steps:OWNER:KIND` | Sorted sets by which records are found |
//! | `kinds:OWNER` | The kinds that an owner has |
//! | `used`, `owners` | All records by last use, and the conversations by expiry |

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::{Client, FromRedisValue, Pipeline, TlsCertificates, pipe};
use tokio::sync::OnceCell;

use super::eviction::{Usage, surplus};
use super::{Entry, Kind, MAX_LISTED, MAX_OVERVIEWS, Result, Slot, Store, StoreError, epoch_ms, stamp};
use crate::history::{Chain, ChainHash};

const PREFIX: &str = "plimsoll:1";
const PATIENCE: Duration = Duration::from_millis(1_500);
/// An index lives at least this long, so that it outlives its records even when the retention is lowered.
const MIN_INDEX_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
/// The generations of one key that are looked at.
const GENERATIONS: isize = 8;
const PAGE: isize = 1_000;
const NEWEST_STEPS: usize = 8;

pub struct Redis {
    client: Client,
    connection: OnceCell<ConnectionManager>,
}

impl Redis {
    /// It connects on first use, and again after any failure. With `ca_file`, only those roots are trusted.
    pub fn new(url: &str, ca_file: Option<&Path>) -> Result<Self> {
        let read =
            |path: &Path| std::fs::read(path).map_err(|error| StoreError(format!("{}: {error}", path.display())));
        let client = match ca_file.map(read).transpose()? {
            None => Client::open(url),
            root_cert => Client::build_with_tls(url, TlsCertificates { client_tls: None, root_cert }),
        };
        // The error's detail may quote the URL, and with it the password.
        let client =
            client.map_err(|error| StoreError(format!("the Redis URL cannot be used ({})", error.category())))?;
        Ok(Self { client, connection: OnceCell::new() })
    }

    /// Every pipeline may be run twice, and is if it has met a connection that had died.
    async fn run<T: FromRedisValue + Default>(&self, commands: &Pipeline) -> Result<T> {
        if commands.is_empty() {
            return Ok(T::default());
        }
        let failed = |error: redis::RedisError| StoreError(format!("Redis: {error}"));
        let connect = || async {
            let config = ConnectionManagerConfig::new()
                .set_connection_timeout(Some(PATIENCE))
                .set_response_timeout(Some(PATIENCE));
            ConnectionManager::new_lazy_with_config(self.client.clone(), config.set_number_of_retries(0))
        };
        let mut connection = self.connection.get_or_try_init(connect).await.map_err(failed)?.clone();
        match commands.query_async(&mut connection).await {
            Err(error) if !error.is_timeout() => commands.query_async(&mut connection).await.map_err(failed),
            answer => answer.map_err(failed),
        }
    }

    /// The best record that matches `chain` at one of `steps`, which are in falling order.
    async fn best_at(
        &self,
        owner: ChainHash,
        kind: Kind,
        chain: &Chain,
        steps: &[usize],
    ) -> Result<Option<(Slot, i64)>> {
        let mut ranges = pipe();
        for (step, link) in steps.iter().filter_map(|step| Some((step, chain.at(*step)?))) {
            let (high, low) = (format!("({step:010}:{link};"), format!("[{step:010}:{link}:"));
            ranges.zrevrangebylex_limit(key("slots", &format!("{owner}:{kind}")), high, low, 0, GENERATIONS);
        }
        let members: Vec<Vec<String>> = self.run(&ranges).await?;
        let slots: Vec<Slot> = members.iter().flatten().filter_map(|member| slot(owner, kind, member)).collect();
        let mut heads = pipe();
        slots.iter().for_each(|slot| _ = heads.getrange(record(*slot), 0, 7));
        let heads: Vec<Vec<u8>> = self.run(&heads).await?;
        Ok(slots.into_iter().zip(heads).find_map(|(slot, head)| Some((slot, i64::from_le_bytes(*head.first_chunk()?)))))
    }

    async fn members(&self, owner: ChainHash, kind: &str, most: isize) -> Result<Vec<String>> {
        let (members,) = self.run(pipe().zrevrange(key("slots", &format!("{owner}:{kind}")), 0, most)).await?;
        Ok(members)
    }

    /// Removes records, each named by `OWNER:KIND:STEP:KEY:GENERATION`.
    async fn remove(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let (mut commands, mut owners) = (pipe(), Vec::new());
        for name in names {
            let Some((shelf, member)) = name.match_indices(':').nth(1).map(|(at, _)| name.split_at(at)) else {
                continue;
            };
            commands.del(key("record", &name)).zrem(key("slots", shelf), member.trim_start_matches(':'));
            commands.zrem(format!("{PREFIX}:used"), &name);
            owners.extend(
                Kind::LISTED.iter().find_map(|kind| shelf.strip_suffix(&format!(":{kind}"))).map(str::to_owned),
            );
        }
        self.run::<()>(&commands).await?;
        let mut counts = pipe();
        owners.iter().for_each(|owner| {
            _ = counts.exists(Kind::LISTED.map(|kind| key("slots", &format!("{owner}:{kind}"))).as_slice())
        });
        let counts: Vec<u64> = self.run(&counts).await?;
        let mut unlisting = pipe();
        for (owner, _) in owners.iter().zip(counts).filter(|(_, left)| *left == 0) {
            unlisting.zrem(format!("{PREFIX}:owners"), owner);
        }
        self.run(&unlisting).await
    }
}

#[async_trait]
impl Store for Redis {
    async fn find(&self, owner: ChainHash, kind: Kind, chain: &Chain) -> Result<Option<(Slot, i64)>> {
        let shelf = format!("{owner}:{kind}");
        let (steps,): (Vec<usize>,) = self.run(pipe().zrevrangebyscore(key("steps", &shelf), chain.steps(), 0)).await?;
        // The longest match is nearly always among the newest steps, and a chat has a recall at each.
        let (newest, older) = steps.split_at(steps.len().min(NEWEST_STEPS));
        match self.best_at(owner, kind, chain, newest).await? {
            None => self.best_at(owner, kind, chain, older).await,
            found => Ok(found),
        }
    }

    async fn get(&self, slot: Slot) -> Result<Option<Vec<u8>>> {
        let (value,): (Option<Vec<u8>>,) = self.run(pipe().get(record(slot))).await?;
        Ok(value.map(body))
    }

    async fn get_all(&self, slots: Vec<Slot>) -> Result<Vec<Entry>> {
        let mut commands = pipe();
        slots.iter().for_each(|slot| _ = commands.get(record(*slot)));
        let values: Vec<Option<Vec<u8>>> = self.run(&commands).await?;
        Ok(slots.into_iter().zip(values).filter_map(|(slot, value)| Some((slot, body(value?)))).collect())
    }

    async fn insert(&self, slot: Slot, content: Vec<u8>, lifetime: Duration) -> Result<Option<Vec<u8>>> {
        let mut commands = pipe();
        commands.atomic().get(record(slot));
        commands.cmd("SET").arg(record(slot)).arg(value(&content)).arg("NX").arg("PX").arg(ms(lifetime)).ignore();
        let (first,): (Option<Vec<u8>>,) = self.run(index(&mut commands, slot, lifetime)).await?;
        Ok(first.map(body))
    }

    async fn put(&self, slot: Slot, content: Vec<u8>, lifetime: Duration) -> Result<()> {
        self.run(index(pipe().atomic().pset_ex(record(slot), value(&content), ms(lifetime)), slot, lifetime)).await
    }

    async fn touch(&self, slot: Slot, lifetime: Duration) -> Result<()> {
        let (exists,): (bool,) = self.run(pipe().pexpire(record(slot), ms(lifetime).cast_signed())).await?;
        if exists { self.run(index(&mut pipe(), slot, lifetime)).await } else { Ok(()) }
    }

    async fn delete(&self, slot: Slot) -> Result<()> {
        self.remove([name(slot)]).await
    }

    async fn list(&self, owner: ChainHash, kind: Kind) -> Result<Vec<Entry>> {
        let members = self.members(owner, &kind.to_string(), MAX_LISTED as isize - 1).await?;
        self.get_all(members.iter().filter_map(|member| slot(owner, kind, member)).collect()).await
    }

    async fn owners(&self, prefix: &str) -> Result<Vec<ChainHash>> {
        let (mut found, now) = (Vec::new(), epoch_ms(Duration::ZERO));
        for page in 0.. {
            let mut commands = pipe();
            commands.zrevrangebyscore_limit(format!("{PREFIX}:owners"), "+inf", now, page * PAGE, PAGE);
            let (owners,): (Vec<String>,) = self.run(&commands).await?;
            let last = owners.len() < PAGE as usize;
            found.extend(
                owners.into_iter().filter(|id| id.starts_with(prefix)).filter_map(|id| ChainHash::try_from(id).ok()),
            );
            if last || found.len() >= MAX_LISTED {
                break;
            }
        }
        found.truncate(MAX_LISTED);
        Ok(found)
    }

    async fn overviews(&self) -> Result<Vec<Entry>> {
        let (most, mut all) = (MAX_OVERVIEWS as isize - 1, Vec::new());
        let (owners,): (Vec<String>,) = self.run(pipe().zrevrange(format!("{PREFIX}:owners"), 0, most)).await?;
        let owners: Vec<ChainHash> = owners.into_iter().filter_map(|id| id.try_into().ok()).collect();
        // Requests share the connection, and get their turn between the pages.
        for owners in owners.chunks(MAX_LISTED) {
            let mut ranges = pipe();
            owners.iter().for_each(|id| _ = ranges.zrange(key("slots", &format!("{id}:{}", Kind::Overview)), 0, most));
            let members: Vec<Vec<String>> = self.run(&ranges).await?;
            let members = owners.iter().zip(&members).flat_map(|(id, members)| members.iter().map(move |it| (id, it)));
            all.extend(self.get_all(members.filter_map(|(id, it)| slot(*id, Kind::Overview, it)).collect()).await?);
        }
        all.truncate(MAX_OVERVIEWS);
        Ok(all)
    }

    async fn keys(&self, owner: ChainHash, kind: Kind) -> Result<Vec<ChainHash>> {
        let members = self.members(owner, &kind.to_string(), MAX_OVERVIEWS as isize - 1).await?;
        Ok(members.iter().filter_map(|member| Some(slot(owner, kind, member)?.key)).collect())
    }

    async fn delete_all(&self, owner: ChainHash, kept: &[Kind]) -> Result<()> {
        let all_kinds = key("kinds", &owner.to_string());
        let (kinds,): (Vec<String>,) = self.run(pipe().smembers(&all_kinds)).await?;
        let mut indexes = pipe();
        for kind in kinds.into_iter().filter(|kind| kept.iter().all(|kept| kept.to_string() != *kind)) {
            self.remove(self.members(owner, &kind, -1).await?.iter().map(|member| format!("{owner}:{kind}:{member}")))
                .await?;
            indexes.del(key("steps", &format!("{owner}:{kind}"))).srem(&all_kinds, &kind);
        }
        self.run(&indexes).await
    }

    async fn sweep(&self, max_bytes: u64) -> Result<()> {
        let (mut records, lasting) = (Vec::new(), Kind::LASTING.map(|kind| kind.to_string()));
        let mut seen = HashSet::new();
        for start in (0..).step_by(PAGE as usize) {
            let mut page = pipe();
            page.zrevrange_withscores(format!("{PREFIX}:used"), start, start + PAGE - 1);
            let (names,): (Vec<(String, f64)>,) = self.run(&page).await?;
            let mut lengths = pipe();
            names.iter().for_each(|(name, _)| _ = lengths.strlen(key("record", name)));
            let (lengths, is_last): (Vec<u64>, _) = (self.run(&lengths).await?, names.len() < PAGE as usize);
            // Records that are used meanwhile push the others on to the next page.
            for ((id, used), bytes) in
                names.into_iter().zip(lengths).filter(|((id, _), _)| seen.insert(stamp(id.as_bytes())))
            {
                let mut parts = id.split(':');
                let owner = stamp(parts.next().unwrap_or_default().as_bytes()).cast_unsigned();
                let is_lasting = parts.next().is_some_and(|kind| lasting.iter().any(|it| it == kind));
                records.push(Usage { id, owner, used: used as i64, bytes, is_lasting });
            }
            if is_last {
                break;
            }
        }
        let mut doomed: Vec<String> = records.extract_if(.., |it| it.bytes == 0).map(|expired| expired.id).collect();
        doomed.extend(surplus(records, max_bytes));
        for names in doomed.chunks(PAGE as usize) {
            self.remove(names.iter().cloned()).await?;
        }
        self.run(pipe().zrembyscore(format!("{PREFIX}:owners"), 0, epoch_ms(Duration::ZERO))).await
    }
}

/// Adds the commands that make a record findable, and note that it was used.
fn index(commands: &mut Pipeline, slot: Slot, lifetime: Duration) -> &mut Pipeline {
    let shelf = format!("{}:{}", slot.owner, slot.kind);
    let [slots, steps, kinds] = [key("slots", &shelf), key("steps", &shelf), key("kinds", &slot.owner.to_string())];
    commands.zadd(&slots, member(slot), 0).ignore().zadd(&steps, slot.step, slot.step).ignore();
    commands.sadd(&kinds, slot.kind.to_string()).ignore();
    commands.zadd(format!("{PREFIX}:used"), name(slot), epoch_ms(Duration::ZERO)).ignore();
    if Kind::LISTED.contains(&slot.kind) {
        commands.zadd(format!("{PREFIX}:owners"), slot.owner.to_string(), epoch_ms(lifetime)).ignore();
    }
    // A lease is brief, and must not shorten the life of the set of kinds.
    let is_brief = matches!(slot.kind, Kind::Lease(_));
    for index in [slots, steps].into_iter().chain((!is_brief).then_some(kinds)) {
        commands.pexpire(index, ms(lifetime.max(MIN_INDEX_LIFE)).cast_signed()).ignore();
    }
    commands
}

fn key(family: &str, name: &str) -> String {
    format!("{PREFIX}:{family}:{name}")
}

/// Padded, so that members sort by rank.
fn member(slot: Slot) -> String {
    format!("{:010}:{}:{:010}", slot.step, slot.key, slot.generation)
}

fn slot(owner: ChainHash, kind: Kind, member: &str) -> Option<Slot> {
    let [step, key, generation] = member.split(':').collect::<Vec<_>>()[..] else { return None };
    Some(Slot {
        owner,
        kind,
        step: step.parse().ok()?,
        key: key.to_owned().try_into().ok()?,
        generation: generation.parse().ok()?,
    })
}

fn name(slot: Slot) -> String {
    format!("{}:{}:{}", slot.owner, slot.kind, member(slot))
}

fn record(slot: Slot) -> String {
    key("record", &name(slot))
}

fn value(body: &[u8]) -> Vec<u8> {
    [&stamp(body).to_le_bytes(), body].concat()
}

fn body(value: Vec<u8>) -> Vec<u8> {
    value.get(8..).unwrap_or_default().to_vec()
}

fn ms(duration: Duration) -> u64 {
    duration.as_millis().max(1) as u64
}
