"""What counts as a word in a search."""

import sys
import unicodedata

import pytest

from tests.support import users
from tether_actors.log.values.words import Query


@pytest.mark.parametrize(
    ("query", "wanted", "others"),
    [
        ("माँ", "मेरी माँ घर पर है", ["मैं घर में हूँ", "मेरा नाम राम है", "यह माँग है"]),
        ("মা", "আমার মা", ["আমি মাছ খাই"]),
        ("பால்", "பசும் பால்", ["பல் வலி", "பால்கனி"]),
        ("كَتَبَ", "هو كَتَبَ", ["كَتَبَتْ", "كُتُب"]),
        ("ọ̀rọ̀", "Ọ̀RỌ̀ mi", ["ọ̀rọ̀kọ́", "ọrọ"]),
        ("𑀓𑀸", "𑀓𑀸 𑀫", ["𑀓𑀺", "𑀓𑀸𑀫"]),
        ("ไม", "ทำไมครับ", ["ต้นไม้", "ไม่ใช่"]),
        ("ป่า", "ในป่าใหญ่", ["คุณป้า"]),
        ("café", "un cafe\u0301 noir", ["un cafe noir"]),
        ("葛城", "葛\U000e0100城市", ["葛飾"]),
        ("thanks", "❤\ufe0fthanks\ufe0f", ["thank"]),
    ],
)
async def test_combining_marks_belong_to_their_word(host, session, query, wanted, others):
    await session.add(*users(wanted, *others))
    assert [hit.seq for hit in await host.search(query)] == [0]


@pytest.mark.slow
def test_no_mark_in_unicode_splits_a_word():
    marks = [char for char in map(chr, range(sys.maxunicode + 1)) if unicodedata.category(char)[0] == "M"]
    assert [mark for mark in marks if len(Query(f"क{mark}म").terms) != 1] == []
