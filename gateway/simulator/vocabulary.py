"""The words and phrase shapes of simulated prose. A capitalised slot in a shape takes one word of that kind."""

_WORDS = {
    "PERSON": """
        baker sailor teacher miller farmer surveyor painter weaver doctor pilot keeper merchant student judge potter
        carpenter gardener astronomer clerk captain engineer shepherd printer tailor mason chemist courier librarian
        nurse poet ranger cook drummer ferryman jeweller mayor nephew niece neighbour novelist organist plumber porter
        reporter sculptor singer smith soldier steward traveller treasurer tutor vet warden watchmaker widow inspector
        apprentice architect auditor banker barber beekeeper biologist botanist brewer butcher cartographer cashier
        climber coach collector composer conductor cousin curator dancer dentist diver driver editor electrician
        explorer fiddler florist forester geologist grocer guide historian hunter innkeeper inventor landlord lawyer
        linguist locksmith mechanic midwife miner navigator optician photographer pianist referee scholar translator
    """,
    "THING": """
        lantern ledger compass barrel ladder kettle map letter basket anchor bell blanket bottle bucket cabinet camera
        candle canoe carpet cart chair chart chest clock coat crate cushion desk diary drum engine envelope fence flag
        flute gate glove hammer harp hat helmet hinge jacket jar journal key kite lamp lens lever lock loom magnet
        mirror model needle net notebook oar oven paddle painting parcel pencil piano pillow pipe plank plough portrait
        pulley pump quilt radio rake receipt ribbon rope rudder saddle sail satchel scarf shelf shovel sign sketch sled
        spade spoon stamp statue stool stove suitcase table telescope tent ticket tile timetable torch tractor tray
        trumpet trunk umbrella valve vase violin wagon wallet wheel whistle window wrench almanac anvil apron atlas
        awning banner barometer beacon bench bicycle blueprint boiler bracelet broom buckle cable canvas chisel cloak
        contract cradle crane curtain dial easel fiddle flask funnel furnace gauge globe goblet hammock harness hatch
        inkwell invoice kiln ladle latch locket mallet manual mast medal mosaic mural pamphlet pendulum pitcher poster
        raft recipe register sextant shutter sieve spindle sundial tapestry teapot thimble trellis tripod turbine
    """,
    "PLACE": """
        harbour market orchard valley bridge mill library station meadow quarry workshop cellar attic courtyard garden
        museum school chapel tower lighthouse pier canal river forest hillside island kitchen barn bakery village square
        theatre tunnel warehouse vineyard shore reservoir ridge plateau pasture observatory marsh lagoon inn hospital
        greenhouse gallery foundry factory estuary dock depot creek cottage cliff castle camp boathouse beach bay arcade
        archive avenue balcony brewery cabin canyon causeway cove crossroads dairy dune farmhouse fountain glacier
        granary grove hangar hostel laboratory lodge monastery nursery palace pavilion pond stable studio summit café
    """,
    "QUALITY": """
        old narrow quiet heavy bright dusty famous modest curious ancient faded gentle hollow humble little lonely
        peculiar plain precious rough shabby simple slender small splendid steady strange sturdy tall tidy tiny ugly
        unusual useful weathered wide worn yellow amber awkward battered blue bold brown careful charming cheerful
        clumsy cold crooked damp dark delicate distant dull eager elegant enormous familiar fine forgotten fragile
        friendly golden graceful grand green grey handsome hidden honest huge lively local lovely lucky massive
        mysterious neat new noisy odd ordinary pale patient pleasant proud rare red reliable remarkable remote
        respectable round rustic scarlet serious silent silver sleepy smooth solemn solid spare stubborn sunny
        troublesome unlikely valuable warm weary white wild wise wonderful young northern southern eastern western
    """,
    "DID": """
        repaired carried painted measured borrowed found lifted opened polished ordered moved sold bought cleaned
        described examined fetched guarded hid inspected kept labelled mended noticed offered packed praised prepared
        recovered replaced restored returned saved sketched studied tested traded unpacked washed weighed wrapped
        adjusted admired arranged assembled balanced built catalogued checked chose claimed collected copied covered
        decorated delivered designed discovered displayed donated dragged dropped dusted earned fastened finished fixed
        folded forgot gathered handled hauled improved inherited installed loaded located lost lowered marked mentioned
        misplaced needed oiled photographed pushed raised rebuilt received recognised remembered removed rented
        requested rescued salvaged scrubbed sealed secured selected shared shipped sorted spotted stored straightened
        trimmed turned uncovered unloaded valued varnished wanted watched
    """,
    "WENT": """
        waited walked hurried wandered rested lingered arrived paused worked slept sang laughed listened stood argued
        camped danced dined gossiped hesitated knelt marched paced practised prayed shivered smiled stayed stopped
        strolled stumbled talked whistled wept yawned grumbled reappeared sheltered settled
    """,
    "HOW": """
        slowly carefully quietly gladly proudly barely boldly briskly calmly cheerfully clumsily eagerly easily
        eventually faithfully finally firmly fondly gently gradually happily hastily humbly kindly lazily loyally neatly
        nervously openly patiently politely promptly quickly rarely readily reluctantly sadly secretly seldom silently
        skilfully solemnly soon steadily stubbornly suddenly swiftly thoughtfully warily willingly wisely naïvely
    """,
    "NAME": """
        Ada Amara Anders Anika Arjun Beatriz Bruno Carmen Chidi Clara Dara Dmitri Elena Emeka Esther Farid Felix Greta
        Hana Hugo Idris Imani Ines Ivan Jonas Jorge Kamal Keiko Lars Leila Lucia Malik Marta Mateo Mei Nadia Nikhil Noor
        Olga Omar Oscar Paulo Petra Priya Quentin Rafael Rosa Samir Sanna Tariq Tessa Tomas Uma Vera Viktor Wanda Xavier
        Yara Yusuf Zara Zoë José Søren Renée Łukasz Björn
    """,
    "TIME": """
        dawn dusk noon midnight sunrise sunset breakfast lunch supper spring summer autumn winter Monday Tuesday
        Wednesday Thursday Friday Saturday Sunday January February March April June July August September October
        November December nightfall daybreak midsummer
    """,
    "EVENT": """
        storm flood festival harvest election wedding drought frost auction parade concert voyage strike fair eclipse
        thaw rehearsal meeting race lecture banquet blizzard ceremony debate exhibition expedition gale holiday inquiry
        journey picnic regatta reunion survey tournament trial
    """,
    "STUFF": """
        copper oak wool clay glass iron leather linen marble paper pine rubber silk slate steel stone straw tin wax
        bamboo brass cedar chalk cotton granite hemp maple velvet walnut willow
    """,
    "MANY": "two three four five six seven eight nine ten eleven twelve fifteen twenty thirty forty several many",
    "SPANS": "minutes hours days weeks months years seasons evenings mornings nights summers winters",
    "NEAR": "near behind beside beyond outside inside below above opposite around at by",
    "THAT": "the the the the that this one another their his her our",
}
WORDS = {kind: tuple(words.split()) for kind, words in _WORDS.items()}


def _shapes(text: str) -> tuple[str, ...]:
    return tuple(shape.strip() for shape in text.split("|"))


# An answer's first word. These appear nowhere else, which is how an answer is found inside a longer prompt.
OPENERS = _shapes("""
    Admittedly | Reportedly | Supposedly | Evidently | Curiously | Memorably | Famously | Unexpectedly | Predictably |
    Fittingly | Tellingly | Improbably | Mercifully | Understandably | Strikingly | Intriguingly | Amusingly |
    Reputedly | Allegedly | Seemingly | Surprisingly | Inevitably | Characteristically | Coincidentally
""")

# There is a clause of every length from 2 to 12 tokens, so that a text can end on a whole sentence at any length.
CLAUSES = _shapes("""
    NAME WENT | NAME WENT HOW | THAT PERSON WENT | NAME DID THAT THING | THAT QUALITY PERSON WENT |
    nobody DID THAT QUALITY THING | NAME HOW DID THAT THING | THAT THING looked rather QUALITY |
    THAT PERSON DID THAT QUALITY THING | NAME WENT NEAR THAT QUALITY PLACE | THAT PLACE seemed QUALITY by TIME |
    THAT QUALITY PERSON HOW DID THAT THING | NAME and NAME WENT NEAR THAT PLACE |
    THAT EVENT left THAT PLACE looking QUALITY | someone from THAT PLACE DID THAT STUFF THING |
    it was NAME who DID THAT QUALITY THING | THAT PERSON WENT NEAR THAT PLACE until TIME |
    THAT THING was made of STUFF and STUFF | NAME asked whether THAT PERSON ever DID THAT THING |
    THAT QUALITY PLACE stayed closed for MANY more SPANS | every PERSON NEAR THAT PLACE knew about THAT EVENT |
    THAT PERSON who DID THAT THING WENT NEAR THAT PLACE | NAME thought THAT STUFF THING too QUALITY for THAT EVENT |
    there was no THING anywhere NEAR THAT QUALITY PLACE |
    THAT PERSON told NAME about THAT QUALITY THING from THAT PLACE |
    neither NAME nor THAT PERSON DID THAT STUFF THING before TIME arrived |
    news of THAT EVENT reached THAT QUALITY PLACE only MANY SPANS later | THAT THING belonged to some QUALITY PERSON |
    NAME gave THAT PERSON some STUFF for THAT THING | people called THAT PLACE QUALITY | NAME became our PERSON |
    THAT PERSON HOW agreed to meet NAME after TIME | what THAT PERSON DID turned out to be STUFF |
    THAT QUALITY THING now stands NEAR THAT PLACE | NAME has never seen THAT PLACE so QUALITY |
    hardly any PERSON could afford STUFF | THAT EVENT lasted MANY SPANS | NAME wrote HOW about THAT EVENT |
    some PERSON must have taken THAT THING | THAT PLACE smelled faintly of STUFF | NAME still prefers STUFF to STUFF
""")

LEADS = _shapes("""
    before TIME , | after THAT EVENT , | during THAT QUALITY EVENT , | NEAR THAT PLACE , | MANY SPANS later , |
    according to NAME , | while THAT PERSON WENT , | once NAME DID THAT THING , | although THAT PLACE was QUALITY , |
    because of THAT EVENT , | for MANY SPANS , | around TIME , | despite THAT QUALITY THING , | as NAME WENT , |
    with help from THAT PERSON , | long before THAT EVENT , | shortly after TIME , | whenever NAME WENT , |
    thanks to THAT PERSON , | far from THAT PLACE , | even so , | meanwhile , | in those SPANS , | since TIME ,
""")

TAILS = _shapes("""
    , which surprised THAT PERSON | , just as NAME had hoped | before THAT EVENT began | while NAME WENT HOW |
    , though THAT PERSON disagreed | on account of THAT EVENT | , or so NAME claimed | until THAT PERSON arrived |
    , much to the delight of NAME | without telling THAT PERSON | — however QUALITY that sounds | ahead of TIME |
    , leaving THAT THING behind | when THAT PLACE was still QUALITY | , unlike THAT QUALITY PERSON |
    despite MANY SPANS of rain | , as NAME later explained | for the sake of THAT PLACE | , if THAT PERSON is right
""")

JOINS = _shapes(", and | , but | , so | , yet | because | ; | although | , whereas | while | after | , even though")
