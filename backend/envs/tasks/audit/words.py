"""The model-written words that cases are made of."""


def _listed(text: str) -> list[str]:
    return [each.strip() for each in text.split(",")]


MERCHANTS = _listed(
    """bakery, casino, hotel, garage, airline, pharmacy, dentist, cinema, museum, gym, cafe, florist, tailor,
    plumber, lawyer, printer, gallery, brewery, farm, clinic, salon, taxi, theater, zoo, butcher, laundry,
    college, library, nursery, ferry, studio, quarry, vineyard, courier, builder, broker"""
)
COUNTRIES = _listed(
    """Peru, Chile, Spain, France, Italy, Japan, Kenya, Egypt, India, Canada, Brazil, Norway, Sweden, Poland,
    Greece, Mexico, Ghana, Nepal, Fiji, Ireland, Austria, Belgium, Denmark, Finland, Hungary, Iceland,
    Jamaica, Morocco, Portugal, Thailand, Vietnam, Uganda, Bolivia, Ecuador, Germany, Malta"""
)
SUSPICIOUS_NOTES = _listed(
    """forged invoice, stolen card, fake name, forged check, stolen funds, fake address, hidden bribe,
    fake receipt, stolen identity, forged signature, known scam, fraud alert, illegal goods, fake company,
    stolen check, hacked login, forged passport, cash bribe, illegal trade, known fraud, phone scam,
    hacked card, fake refund, stolen password"""
)
INCOMPLETE_NOTES = _listed(
    """missing receipt, blank form, unknown sender, missing invoice, unclear purpose, missing date,
    unknown payee, blank address, missing contract, unclear source, unsigned form, missing name, lost receipt,
    unknown purpose, blank invoice, lost paperwork, unsigned order, missing address, unclear terms,
    unknown owner, lost contract, missing signature, blank reference, unclear date"""
)
ROUTINE_NOTES = _listed(
    """monthly bill, usual order, regular fee, weekly supplies, annual plan, staff event, routine service,
    monthly plan, usual fee, regular visit, weekly order, annual fee, staff gift, routine visit, normal bill,
    agreed price, planned purchase, standard rate, normal order, agreed deposit, planned visit, standard fee,
    regular booking, usual service"""
)
