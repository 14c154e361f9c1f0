"""Sentences whose translations keep their order. A head that aligns goes through each from start to end."""

PROBE = [
    (
        "Our neighbour sells fresh bread, cheap apples and small cakes at the market behind the old church.",
        "Unser Nachbar verkauft frisches Brot, billige Äpfel und kleine Kuchen auf dem Markt hinter der alten Kirche.",
    ),
    (
        "The second table shows the results of three experiments with different languages and longer texts.",
        "Die zweite Tabelle zeigt die Ergebnisse von drei Versuchen mit verschiedenen Sprachen und längeren Texten.",
    ),
    (
        "Many children walk every morning through the dark forest to a school near the river.",
        "Viele Kinder gehen jeden Morgen durch den dunklen Wald zu einer Schule nahe dem Fluss.",
    ),
    (
        "This method is simple and fast, but it needs more memory than the earlier solutions.",
        "Diese Methode ist einfach und schnell, aber sie braucht mehr Speicher als die früheren Lösungen.",
    ),
    (
        "We thank our colleagues for their help and wish you a pleasant evening in this beautiful city.",
        "Wir danken unseren Kollegen für ihre Hilfe und wünschen Ihnen einen angenehmen Abend in dieser schönen Stadt.",
    ),
    (
        "The government plans higher taxes on cars, new laws against noise and better trains for the villages.",
        "Die Regierung plant höhere Steuern auf Autos, neue Gesetze gegen Lärm und bessere Züge für die Dörfer.",
    ),
]
