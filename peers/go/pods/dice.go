package main

// Seeded chance, and the words that names are made of.

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

var nouns = strings.Fields(`
	abuse access activity admin advert agenda airline album allergy answer appeal approval arrival article auction
	author badge baggage barcode benefit berth bidding bonus border branch brand bundle cabin calendar camera
	capacity caption cargo cashier census chapter charge charter circuit clinic cohort college compass conflict
	consumer courier course coverage crawler currency customs damage dealer debit decision defect demand depot
	diagnosis dialog dining directory dispute district dividend domain donor dosage draft earnings edition
	election employee energy enquiry entry episode escrow estimate exam exchange expense factory fare feedback
	ferry finance flight folder footage freight friend fuel funding gallery garage genre gift glossary grade grant
	grocery guest harbour harvest hazard headline hiring holiday hotel household incident income insurer intake
	interest itinerary journal journey keyword kiosk kitchen landlord language launch lease lecture lender lesson
	library lineup lobby locker lottery luggage mailbox manifest margin meeting menu meter mileage mortgage
	mosaic network notice nutrition outage outlet package pallet parcel parking passenger patient payroll pension
	permit pharmacy photo pickup pilot playlist podcast poll premium preview prize proposal purchase quality
	question radar railway reading rebate recipe record referral registry reminder renewal rental repair
	reserve resident resume retail revenue roster royalty salary sample savings scanner season sensor shelf
	shift shuttle sketch sponsor stadium station storage student studio subtitle summary supplier tariff teacher
	telemetry terminal theatre thumbnail timesheet tracking traffic transit treasury tuition turbine upgrade
	vacancy vehicle venue visitor voucher voyage warehouse warranty weather wishlist workshop yield`)

var roles = strings.Fields(`api backend bff bridge collector controller daemon dispatcher grpc indexer loader
	matcher processor proxy publisher relay server svc ui web`)

type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d dice) percent(share int) bool { return d.IntN(100) < share }

// within includes both ends.
func (d dice) within(least, most int) int { return least + d.IntN(most-least+1) }

// mostlySmall is as likely to give 1 to 9 as 10 to 99.
func (d dice) mostlySmall(least, most int) int {
	low, high := math.Log(float64(least)), math.Log(float64(most+1))
	return max(least, int(math.Exp(low+d.Float64()*(high-low))))
}

func (d dice) noun() string { return oneOf(d, nouns...) }

func (d dice) spell(alphabet string, length int) string {
	text := make([]byte, length)
	for at := range text {
		text[at] = alphabet[d.IntN(len(alphabet))]
	}
	return string(text)
}

func (d dice) hex(length int) string { return d.spell("0123456789abcdef", length) }

// generated is in the alphabet of the names that Kubernetes makes up.
func (d dice) generated(length int) string { return d.spell("2456789bcdfghjklmnpqrstvwxz", length) }

func (d dice) uid() types.UID {
	text := []byte(d.hex(36))
	text[8], text[13], text[14], text[18], text[19], text[23] = '-', '-', '4', '-', "89ab"[d.IntN(4)], '-'
	return types.UID(text)
}

func (d dice) version() string {
	return fmt.Sprintf("%d.%d.%d", d.IntN(7), d.mostlySmall(1, 200), d.IntN(25))
}

// The Pods were made in the month before this.
var present = time.Date(2026, time.October, 1, 0, 0, 0, 0, time.UTC)

func (d dice) past() metav1.Time {
	return metav1.NewTime(present.Add(-time.Duration(d.within(3600, 30*86400)) * time.Second))
}

func (d dice) after(moment metav1.Time, mostSeconds int) metav1.Time {
	return metav1.NewTime(moment.Add(time.Duration(d.within(1, mostSeconds)) * time.Second))
}
