package main

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/hex"
	"encoding/pem"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

type certificate struct {
	Name string
	// The common name, if that is not the name.
	Subject string
	// A whole subject in place of that: DER, in hexadecimal.
	RawSubject string
	// p256 by default; p384, p521, ed25519, or rsa and its bits.
	Key string
	// The certificate whose key it has, in place of a new one.
	KeyOf string
	// Empty for one that signs itself.
	Issuer    string
	Authority bool
	// It may not have an authority below it.
	Last bool
	// Its key usage leaves out the signing of certificates.
	NoSigning bool
	// The only domains that it may vouch for.
	Domains []string
	// Those that it may not.
	NotDomains []string
	Hosts      []string
	// In hours from now. The default is from -1 to 1.
	Valid []int
	// As Go prints it, such as ECDSA-SHA512.
	Signature string
	// client or any.
	Purpose        string
	CriticalPolicy bool
	// Any others, however malformed. Each takes the place of the usual one with its id.
	Extensions []extension
	// These two need an issuer with an RSA or P-256 key.
	Version1, NegativeSerial bool
	// pkcs8 by default; traditional, parameters, mislabelled, or bare for a curve's key without its public half.
	Format string
}

type extension struct {
	ID       asn1.ObjectIdentifier
	Critical bool
	// DER, in hexadecimal.
	Value string
}

var curves = map[string]elliptic.Curve{"": elliptic.P256(), "p256": elliptic.P256(), "p384": elliptic.P384(), "p521": elliptic.P521()}

func (c *certificate) generate() crypto.Signer {
	if c.KeyOf != "" {
		return readKey(c.KeyOf)
	} else if bits, isRSA := strings.CutPrefix(c.Key, "rsa"); isRSA {
		return must(rsa.GenerateKey(rand.Reader, must(strconv.Atoi(bits))))
	} else if c.Key == "ed25519" {
		_, key, err := ed25519.GenerateKey(nil)
		return must(key, err)
	}
	return must(ecdsa.GenerateKey(curves[c.Key], rand.Reader))
}

func (c *certificate) template() *x509.Certificate {
	if c.Subject == "" {
		c.Subject = c.Name
	}
	hours := append(c.Valid, -1, 1)
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: c.Subject, Organization: []string{"system:masters"}},
		RawSubject:            must(hex.DecodeString(c.RawSubject)),
		NotBefore:             time.Now().Add(time.Duration(hours[0]) * time.Hour),
		NotAfter:              time.Now().Add(time.Duration(hours[1]) * time.Hour),
		IsCA:                  c.Authority,
		MaxPathLenZero:        c.Last,
		BasicConstraintsValid: true,
		PermittedDNSDomains:   c.Domains,
		ExcludedDNSDomains:    c.NotDomains,
		ExtKeyUsage:           map[string][]x509.ExtKeyUsage{"client": {x509.ExtKeyUsageClientAuth}, "any": {x509.ExtKeyUsageAny}}[c.Purpose],
	}
	for _, host := range c.Hosts {
		if address := net.ParseIP(host); address != nil {
			template.IPAddresses = append(template.IPAddresses, address)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	for algorithm := x509.SHA1WithRSA; algorithm <= x509.PureEd25519; algorithm++ {
		if algorithm.String() == c.Signature {
			template.SignatureAlgorithm = algorithm
		}
	}
	if c.NoSigning {
		template.KeyUsage = x509.KeyUsageDigitalSignature
	}
	if c.CriticalPolicy {
		policies := must(asn1.Marshal([]struct{ ID asn1.ObjectIdentifier }{{asn1.ObjectIdentifier{2, 999, 1}}}))
		template.ExtraExtensions = []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 5, 29, 32}, Critical: true, Value: policies}}
	}
	for _, it := range c.Extensions {
		template.ExtraExtensions = append(template.ExtraExtensions, pkix.Extension{Id: it.ID, Critical: it.Critical, Value: must(hex.DecodeString(it.Value))})
	}
	return template
}

func (c *certificate) write() {
	key, template := c.generate(), c.template()
	parent, parentKey := template, key
	if c.Issuer != "" {
		parent, parentKey = readCertificate(c.Issuer), readKey(c.Issuer)
	}
	der := must(x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey))
	if c.Version1 {
		// Without the version and the extensions.
		der = rewrite(der, parentKey, func(fields []asn1.RawValue) []asn1.RawValue { return fields[1:7] })
	} else if c.NegativeSerial {
		der = rewrite(der, parentKey, func(fields []asn1.RawValue) []asn1.RawValue {
			fields[1] = asn1.RawValue{Tag: asn1.TagInteger, Bytes: []byte{0xfe}}
			return fields
		})
	}
	check(os.WriteFile(c.Name+".crt", armour("CERTIFICATE", der), 0o600))
	check(os.WriteFile(c.Name+".key", c.encode(key), 0o600))
}

// rewrite makes what Go would not: it edits the signed fields, and signs again.
func rewrite(der []byte, issuer crypto.Signer, edit func([]asn1.RawValue) []asn1.RawValue) []byte {
	var whole struct {
		Body      []asn1.RawValue
		Algorithm asn1.RawValue
		Signature asn1.BitString
	}
	must(asn1.Unmarshal(der, &whole))
	whole.Body = edit(whole.Body)
	digest := sha256.Sum256(must(asn1.Marshal(whole.Body)))
	whole.Signature.Bytes = must(issuer.Sign(rand.Reader, digest[:], crypto.SHA256))
	whole.Signature.BitLength = 8 * len(whole.Signature.Bytes)
	return must(asn1.Marshal(whole))
}

func (c *certificate) encode(key crypto.Signer) []byte {
	switch c.Format {
	case "":
		return armour("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key)))
	case "mislabelled":
		return armour("RSA PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key)))
	}
	if key, isRSA := key.(*rsa.PrivateKey); isRSA {
		return armour("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key))
	}
	var members []asn1.RawValue
	must(asn1.Unmarshal(must(x509.MarshalECPrivateKey(key.(*ecdsa.PrivateKey))), &members))
	var before []byte
	switch c.Format {
	case "bare":
		members = members[:3]
	case "parameters":
		before = armour("EC PARAMETERS", members[2].Bytes)
	}
	return slices.Concat(before, armour("EC PRIVATE KEY", must(asn1.Marshal(members))))
}

func armour(label string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der})
}

func readPEM(file string) []byte {
	block, _ := pem.Decode(must(os.ReadFile(file)))
	return block.Bytes
}

func readCertificate(name string) *x509.Certificate {
	return must(x509.ParseCertificate(readPEM(name + ".crt")))
}

func readKey(name string) crypto.Signer {
	return must(x509.ParsePKCS8PrivateKey(readPEM(name + ".key"))).(crypto.Signer)
}
