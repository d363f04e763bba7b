{
  "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
  "verificationMaterial": {
    "publicKey": {
      "hint": "3f326d989a62968a4fd6811bcbc4a1a89d3c5714603c05da4993a5fd0115ba2a"
    },
    "tlogEntries": []
  },
  "dsseEnvelope": {
    "payload": "eyJfdHlwZSI6Imh0dHBzOi8vaW4tdG90by5pby9TdGF0ZW1lbnQvdjEiLCJwcmVkaWNhdGVUeXBlIjoiaHR0cHM6Ly9tb2RlbF9zaWduaW5nL3NpZ25hdHVyZS92MS4wIiwic3ViamVjdCI6W3sibmFtZSI6InNpZ25lZCIsImRpZ2VzdCI6eyJzaGEyNTYiOiJhODFjNGVhMDUyYWM3OTI3ZTg2OTI4YWQ0NWZmYTdkYmRmMmM0MmFiOThiMzU4YmVmMGI3MGM5NmY5YTA3YjMyIn19XSwicHJlZGljYXRlIjp7InJlc291cmNlcyI6W3sibmFtZSI6IlNLSUxMLm1kIiwiZGlnZXN0IjoiZDgwZDc5MmJmMTBjYTZjZDQ1YTJiYzBkYWZjNzE1NDc5OWIyN2MzM2Y2Y2JjZTMwYzA0ZDgyZGFlZTlhNzcxZSIsImFsZ29yaXRobSI6InNoYTI1NiJ9XSwic2VyaWFsaXphdGlvbiI6eyJtZXRob2QiOiJmaWxlcyIsImhhc2hfdHlwZSI6InNoYTI1NiIsImFsbG93X3N5bWxpbmtzIjpmYWxzZSwiaWdub3JlX3BhdGhzIjpbInNraWxsLm9tcy5zaWciXX19fQ==",
    "payloadType": "application/vnd.in-toto+json",
    "signatures": [
      {
        "sig": "MEYCIQCxTXb35VKjrFGj3GJhYDPxApAVN89pmvD7leLB/1t5wgIhAPXwl3CWLUxC9kk5RwEGVLzsT23Or/CgDA/hVJ618WlR",
        "keyid": ""
      }
    ]
  }
}
