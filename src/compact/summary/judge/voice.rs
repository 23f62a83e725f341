//! Tells a sentence that reports on a conversation from one that speaks to someone, or says nothing.

use crate::text::{Pattern, pattern};

/// Whether it tells of what was said, as a summary does in any person.
pub(super) fn looks_back(sentence: &str) -> bool {
    static PAST: Pattern =
        pattern!(r"(?i)\b(?:you (?:asked|said|wanted|told|mentioned|requested)|we (?:discussed|agreed|decided))\b");
    PAST.matches(sentence)
}

/// Whether it is a turn in the conversation: it greets, offers, asks, announces, or tells the reader what to do.
pub(super) fn is_addressed(sentence: &str) -> bool {
    static OPENING: Pattern = pattern!(
        r"(?i)^\W*(?:sure|ok(?:ay)?|understood|got it|certainly|of course|thanks?|great|alright|thought|(?:now|first,?|next,?) \w+ing|calling|waiting for|ready to|hmm|wait|конечно|хорошо|понял|natürlich|verstanden|bien sûr|compris|claro|entendido)\b|^\W*(?:好的|当然|承知|了解|알겠)"
    );
    static INTENT: Pattern = pattern!(
        r"(?i)\b(?:let me|let['’]s|I['’](?:ll|d)|I will|I['’]m going to|I need to|please|feel free|you (?:can|could|should|may|might|need|will)|давайте|пожалуйста|bitte|veuillez|por favor|per favore)\b|请|請|您|ください|세요|[?？!！]\s*$"
    );
    !looks_back(sentence) && (OPENING.matches(sentence) || INTENT.matches(sentence))
}

/// Whether it puts words into both speakers' mouths. Small models do so with words that neither has said.
pub(super) fn is_dialogue(text: &str) -> bool {
    static TURNS: Pattern = pattern!(r"(?im)^User: .*\n+Assistant: .*\n+User: ");
    TURNS.matches(text)
}

pub(super) fn is_in_second_person(sentence: &str) -> bool {
    static YOU: Pattern = pattern!(r"(?i)\byour?\b");
    YOU.matches(sentence)
}

pub(super) fn is_refusal(sentence: &str) -> bool {
    static REFUSAL: Pattern = pattern!(
        r"(?i)^\W*(?:sorry|I(?:['’]m| am) (?:sorry|unable|not able)|I (?:apologi[sz]e|can(?:['’]t|not| not)|won['’]t|will not|do(?:n['’]t| not) (?:see|have))|(?:there is )?no conversation|извините|простите|к сожалению|es tut mir leid|entschuldigung|(?:je suis )?désolé|lo siento|desculpe|mi dispiace|عذر|抱歉|很抱歉|对不起|申し訳|죄송)"
    );
    REFUSAL.matches(sentence)
}

/// Whether it leaves a form blank, or tells of the request for a summary.
pub(super) fn is_blank(sentence: &str) -> bool {
    static BLANK: Pattern = pattern!(
        r"(?i)^[\s*-]*(?:[\[<(].*[\]>)]\W*$|(?:not (?:specified|provided|available|stated|applicable)|no (?:information|details|data|content)|unknown|n/a|tbd|none)\b)|\b(?:summari[sz]e the conversation|this summary|(?:write|wants) a summary|nothing to summari[sz]e|paused? the task|lorem ipsum)\b"
    );
    BLANK.matches(sentence)
}

/// Whether it refers to the summary that it would replace, in place of saying what that does.
pub(super) fn points_to_last_summary(text: &str) -> bool {
    static POINTER: Pattern = pattern!(
        r"(?i)(?:same as|as in|see|unchanged (?:from|since)|refer to|no changes? (?:from|since))(?: in)?(?: the)? (?:previous|earlier|last|prior) summary"
    );
    POINTER.matches(text)
}

/// The words by which it is a service's notice, in the languages in which providers write those.
pub(super) fn notice_words(sentence: &str) -> Vec<&str> {
    static NOTICE: Pattern = pattern!(
        r"(?i)unavailable|try again|overloaded|rate limit|could not be (?:completed|processed)|has expired|maintenance|недоступ|повторите|попробуйте|не авторизован|nicht (?:erreichbar|verfügbar)|versuchen Sie|überlastet|indisponi|non disponibile|no (?:está )?disponible|réessayez|inténtelo|tente novamente|riprova|límite de solicitudes|不可用|稍后|繁忙|余额不足|利用できません|失敗しました|다시 시도|초과했습니다"
    );
    NOTICE.all(sentence)
}
