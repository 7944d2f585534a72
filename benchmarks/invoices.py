"""Invented invoices, each in another layout or language, and their answers."""

from tests.support.sample_files import pdf

_TOP, _LINE, _LEFT, _WIDTH = 780, 22, 50, 500
# By name: the number, the date, the total, and the pages. A tab parts the cells of a line.
INVOICES = {
    "alder": (
        "AW-20931",
        "2025-03-14",
        "1284.60",
        """Alder Works Ltd\tINVOICE
14 Tanner Row, York YO1 6JB
Bill to: Quay Street Bakery, 3 Quay Street, Whitby
Account\tInvoice no.\tInvoice date\tDue date
77104\tAW-20931\t14 March 2025\t13 April 2025
Item\tQty\tUnit price\tAmount
Oak shelf, 120 cm\t6\t£84.25\t£505.50
Counter top\t1\t£445.00\t£445.00
Fitting, per hour\t3\t£40.00\t£120.00
\t\tSubtotal\t£1,070.50
\t\tVAT 20%\t£214.10
\t\tTotal due\t£1,284.60""",
    ),
    "brandt": (
        "2025-0417",
        "2025-02-03",
        "2677.50",
        """Brandt Haustechnik GmbH, Lindenweg 8, 34117 Kassel
Praxis Dr. Yilmaz\tKundennummer: 30518
Am Markt 2\tRechnungsnummer: 2025-0417
34121 Kassel\tDatum: 03.02.2025
Rechnung
Leistung\tMenge\tEinzelpreis\tBetrag
Umwälzpumpe\t2\t615,00 €\t1.230,00 €
Montage\t12\t85,00 €\t1.020,00 €
\tNetto\tUSt. 19 %\tBrutto
Summe\t2.250,00 €\t427,50 €\t2.677,50 €
Bitte überweisen Sie 2.677,50 € bis zum 17.02.2025.""",
    ),
    "cormier": (
        "F-88213",
        "2024-11-08",
        "1416.00",
        """Imprimerie Cormier, 5 rue des Lices, 49100 Angers
SIRET 512 004 771 00018
Facture n° F-88213
Angers, le 8 novembre 2024
Client : Théâtre du Pont\tCommande n° 4471
Désignation\tQuantité\tPrix HT\tMontant HT
Affiches A2\t400\t1,70\t680,00
Programmes\t1000\t0,50\t500,00
\t\tTotal HT\t1 180,00 €
\t\tTVA 20 %\t236,00 €
\t\tTotal TTC\t1 416,00 €""",
    ),
    "dunmore": (
        "100482",
        "2025-01-22",
        "3912.75",
        """Dunmore Freight Inc.\tPhone 555-0142
900 Harbor Blvd, Tacoma, WA 98421
Invoice # 100482\tPO # 55-7710
Issued 01/22/2025\tTerms: net 30
Service\tWeight\tCharge
Tacoma to Boise\t8,200 lb\t$2,140.00
Boise to Reno\t5,900 lb\t$1,480.00
\tCarried forward\t$3,620.00""",
        """Dunmore Freight Inc.\tPage 2 of 2
\tBrought forward\t$3,620.00
Fuel surcharge\t\t$217.75
Liftgate\t\t$75.00
\tInvoice total\t$3,912.75""",
    ),
    "estevez": (
        "A/0593",
        "2025-04-30",
        "356.95",
        """Viveros Estévez S.L.\tNIF B36120457
FACTURA
Número: A/0593
Fecha: 30/04/2025
Cliente: Hotel Miramar, Vigo
Concepto\tUnidades\tPrecio\tImporte
Camelia en maceta\t10\t22,00\t220,00
Sustrato, 50 l\t6\t12,50\t75,00
Base imponible\tIVA 21 %\tTotal factura
295,00\t61,95\t356,95""",
    ),
    "fenwick": (
        "INV-0071",
        "2025-05-06",
        "2250.00",
        """Nora Fenwick, translator
To: Halden Press\tYour reference: HP-3302
6 May 2025
Dear Mr Osei,
This is my invoice INV-0071 for the translation of 15,000 words at $0.15 a word.
Please pay $2,250.00 within 14 days to account 40028816.
Kind regards, Nora Fenwick""",
    ),
    "gupta": (
        "GE/24-25/318",
        "2024-12-19",
        "147500.00",
        """TAX INVOICE
Gupta Electricals, 22 MG Road, Pune 411001\tGSTIN 27AAGCG1234K1Z5
Order ID: OD7741902\tInvoice No: GE/24-25/318
Order date: 16-12-2024\tInvoice date: 19-12-2024
Product\tQty\tTaxable value\tGST 18%\tTotal
Inverter 5 kVA\t2\t1,25,000.00\t22,500.00\t1,47,500.00
Grand total\tINR 1,47,500.00""",
    ),
    "hoekstra": (
        "VF250112",
        "2025-06-17",
        "1149.50",
        """Hoekstra Fietsen B.V.\tKvK 01082245
Factuur
Factuurnummer\tFactuurdatum\tDebiteur
VF250112\t17 juni 2025\t20417
Omschrijving\tAantal\tBedrag
Stadsfiets, 57 cm\t2\t€ 950,00
\tTotaal excl. btw\t€ 950,00
\tBtw 21%\t€ 199,50
\tTe betalen\t€ 1.149,50""",
    ),
    "ironwood": (
        "8841-C",
        "2025-08-29",
        "12730.18",
        """IRONWOOD CLOUD, INC.
Amount due\tUSD 12,730.18
Customer 5520-1187\tInvoice 8841-C
Billing period: Jul 1 to Jul 31, 2025\tDate of issue: Aug 29, 2025
Compute\t9,412.40
Storage\t2,347.60
Subtotal\t11,760.00
Sales tax\t970.18
Total\t12,730.18""",
    ),
}
# The pages of one that contradicts itself.
TWO_TOTALS = (
    """Harbour Lane Joinery
Invoice number: HL-1048
Date: 2 April 2025
Window frames\t4\t$1,640.00
Total: $1,640.00""",
    """Payment slip for HL-1048
Total: $1,460.00""",
)


def invoice_pdf(name):
    return pdf(*map(placed, INVOICES[name][3:]))


def placed(page):
    rows = [line.split("\t") for line in page.splitlines()]
    return [
        (_LEFT + column * _WIDTH / len(cells), _TOP - row * _LINE, cell)
        for row, cells in enumerate(rows)
        for column, cell in enumerate(cells)
        if cell
    ]
