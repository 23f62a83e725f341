//! The words by which people give a lasting order, or take back what they said. They only rank text, and never remove any.

use crate::text::{Pattern, pattern};

/// Whether it may say what is to hold from then on.
pub(crate) fn orders(text: &str) -> bool {
    static ORDER: Pattern = pattern!(
        r"(?ix)\b(?:always|never|must|do\ not|make\ sure|remember|whenever|every\ time|at\ all\ times|I\ prefer|call\ me|allergic
        |immer|niemals|toujours|jamais|siempre|nunca|sempre|всегда|никогда|запомни)\b
        | (?:^|[.!\n,]\ ?|please\ )(?:don['’]t|only|avoid|use|keep)\  | 总是|永远|务必|不要|记住|必ず|絶対|항상"
    );
    ORDER.matches(text)
}

/// Whether it may change or withdraw something that was said before.
pub(crate) fn revises(text: &str) -> bool {
    static REVISION: Pattern = pattern!(
        r"(?ix)\b(?:from\ now\ on|going\ forward|no\ longer|any\ ?more|after\ all|instead|correction|never\ ?mind|second\ thoughts?
        |(?:forget|ignore|disregard|scratch|scrap|drop|cancel)\ (?:that|what|my|the|about)|take\ (?:that|it)\ back|withdraw\w*|retract\w*|revok\w+
        |stop\ \w+ing|I\ was\ wrong|my\ mistake|I\ meant|(?:I|we)(?:['’]ve|\ have|\ just)?\ (?:moved|changed|switched)|(?:has|have|was)\ (?:changed|moved)|is\ now|my\ new|our\ new
        |ab\ (?:jetzt|sofort)|nicht\ mehr|stattdessen|vergiss|désormais|dorénavant|oublie|a\ partir\ de\ a[hg]ora|ya\ no|olvida|теперь|отныне|больше\ не|забудь)\b
        | (?:^|[.!\n]\ ?)(?:actually|update)[,:] | 从现在|以后|不再|改为|改成|取消|今後|変更|앞으로"
    );
    REVISION.matches(text)
}
