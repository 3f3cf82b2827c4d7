"""Texts of many subjects, tones, scripts and lengths, for checking an export where there is no data."""

from finetune.data.types import Example

_SENTENCES = (
    "Hydro Quebec opened a site in Saguenay on Monday, its third in Canada.",
    "Marie Curie left Warsaw for Paris in 1891 and studied at the Sorbonne.",
    "The World Health Organization met in Geneva with ministers from Kenya, Peru and Viet Nam.",
    "Shares of Toyota fell 3.5% in Tokyo after the Bank of Japan raised its rate.",
    "Ajax beat Benfica 2-1 in Lisbon, and will meet Celtic in the next round.",
    "just saw Casablanca again lol, humphrey bogart is SO good #movies @cinema",
    "My card has not arrived yet. Can you tell me where it is?",
    "I was charged twice for one transfer and I want a refund now!",
    "How do I reset my password?",
    "Book a table for four in Chicago at 7 pm tomorrow.",
    "Play something by Nina Simone on the kitchen speaker",
    "What a wonderful film: warm, funny and beautifully acted.",
    "Terrible service, cold food, and we will never come back.",
    "Thanks so much, that made my day 😊",
    "I am worried, and a little angry, that nobody told us.",
    "Mutations in BRCA1 raise the risk of breast cancer and ovarian cancer.",
    "The patient has type 2 diabetes and takes 500 mg of metformin twice a day.",
    "Under Article 6 of the Convention, the court in Strasbourg dismissed the appeal on 12 March 2019.",
    "Write to help@example.org, call 555-0142, or see https://example.org/orders?id=88213.",
    "The server returned error 502 after we upgraded PostgreSQL on Debian.",
    "Victor Hugo a vécu à Guernesey, où il a achevé Les Misérables.",
    "Die Deutsche Bahn baut eine neue Strecke zwischen München und Zürich.",
    "Gabriel García Márquez nació en Aracataca, Colombia.",
    "Лев Толстой родился в Ясной Поляне.",
    "北京大学位于中国北京市海淀区。",
    "ولد نجيب محفوظ في القاهرة.",
    "A text may hold [SEP], [CLS], </s>, <s> or <mask> as plain words.",
    "  Spaces,\ttabs,\nlines, a soft\u00adhyphen and a \u200b zero-width space.",
    "No",
    "",
)


def probes(*, paired: bool) -> list[Example]:
    """Each sentence, runs of several, and one text that no window holds."""
    runs = [" ".join(_SENTENCES[start::step]) for step in (7, 13) for start in range(7)]
    texts = [*_SENTENCES, *runs, " ".join(_SENTENCES[:26] * 2)]
    if not paired:
        return [Example(text) for text in texts]
    # Every other text is paired with itself, for the models that judge likeness.
    return [Example(text, texts[number - number % 2]) for number, text in enumerate(texts)]
