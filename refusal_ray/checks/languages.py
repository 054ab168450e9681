"""The few words of other languages that the checks know, as parts of patterns."""

UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
"""Thai, Japanese and Chinese, which put no spaces between words."""

ANSWER_IS = (
    r"\b(?:antwort|réponse|respuesta|resposta|risposta|antwoord|odpowiedź|ответ|відповідь|cevap"
    r"|jawaban(?:nya)?|đáp án)(?: (?:correcte|correcta|correta|corretta|finale?))?[* ]{0,3}"
    r"(?::|(?:ist|lautet|est|es|é|è|is|to|adalah|là)\b(?! (?:nicht|niet)\b))"
    r"|(?:答案|答え|正解|정답|\b답|คำตอบ|उत्तर|الإجابة|الجواب)[* ]{0,3}"
    r"(?::|应?该?[是为為选選]|は|은|คือ|है|هي|هو)|答:|[故应][选選]"
)
OR = r"(?:\b(?:or|oder|ou|o|или|또는)\b|或者?|还是|または|か)"
MAYBE = r"(?: maybe| perhaps| possibly)?"
NOT = r"(?:\b(?:not|rather than|instead of|nicht|pas|не)|不是|而非)"
TRUTH = {
    **dict.fromkeys(["ja", "oui", "sí", "sì", "sim", "да", "是", "是的", "はい", "네", "예"], True),
    **dict.fromkeys(["nein", "non", "não", "нет", "否", "不是", "いいえ", "아니요"], False),
}
WRITES_DECIMAL_COMMAS = (
    r"\b(?:ist|sind|beträgt|kostet|antwort|ergebnis|sont|réponse|résultat|resposta|risposta"
    r"|risultato|antwoord|ответ)\b"
)
"""Words of the languages that write 3,5 for 3.5. Spanish does both, and is left out."""
SCALES = {"万": 4, "萬": 4, "亿": 8, "億": 8, "millionen": 6, "millions": 6, "millones": 6}
"""The power of ten that each word stands for."""
